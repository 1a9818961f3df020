//! The questions that only `doctor` asks. Each only reads.

use aws_sdk_sqs::types::QueueAttributeName::RedrivePolicy;
use serde_json::Value;

use super::AwsError;
use super::caller::Caller;
use super::error::failure;

pub struct Probe {
    pub(super) caller: Caller,
    pub(super) sqs: aws_sdk_sqs::Client,
    pub(super) queue_url: String,
}

impl Probe {
    /// Whether the standard chain gives credentials. Only a signed call shows that they are good.
    pub async fn find_credentials(&self) -> Result<(), AwsError> {
        const ACTION: &str = "none found";
        let found = async {
            let found = self.caller.credentials.get().await;
            found.map(drop).map_err(|error| failure(ACTION, &error))
        };
        self.caller.within(ACTION, found).await
    }

    /// The queue's `maxReceiveCount`, if it has a dead-letter queue.
    pub async fn most_receives(&self) -> Result<Option<u64>, AwsError> {
        const ACTION: &str = "sqs:GetQueueAttributes";
        let call = self.sqs.get_queue_attributes().queue_url(&self.queue_url);
        let reply = self.caller.sdk(ACTION, call.attribute_names(RedrivePolicy).send()).await?;
        let policy = reply.attributes().and_then(|attributes| attributes.get(&RedrivePolicy));
        let unreadable = || failure(ACTION, "the RedrivePolicy has no maxReceiveCount");
        policy.map(|policy| receive_count(policy).ok_or_else(unreadable)).transpose()
    }
}

/// SQS takes the count as a number or as text.
fn receive_count(policy: &str) -> Option<u64> {
    let count = &serde_json::from_str::<Value>(policy).ok()?["maxReceiveCount"];
    count.as_u64().or_else(|| count.as_str()?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_receive_count_is_a_number_or_text() {
        assert_eq!(receive_count(r#"{"maxReceiveCount":5}"#), Some(5));
        assert_eq!(receive_count(r#"{"maxReceiveCount":"17"}"#), Some(17));
        assert_eq!(receive_count("[]"), None);
    }
}
