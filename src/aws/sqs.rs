//! The queue, through the SDK.

use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_sqs::types::MessageSystemAttributeName::{ApproximateReceiveCount, SentTimestamp};
use aws_sdk_sqs::types::{
    self, BatchResultErrorEntry, ChangeMessageVisibilityBatchRequestEntry,
    DeleteMessageBatchRequestEntry,
};
use jiff::Timestamp;

use super::caller::Caller;
use super::error::{cause, failure, refusal};
use super::wire::Wire;
use super::{AwsError, MAX_BATCH, Message, Queue, Rejection};

/// Ten messages of 1 MiB, which JSON's escapes can make three times as long.
pub const LARGEST_REPLY: usize = 32 << 20;

pub struct Sqs {
    pub client: aws_sdk_sqs::Client,
    pub caller: Caller,
    pub wire: Wire,
    pub url: String,
}

#[async_trait]
impl Queue for Sqs {
    fn is_fifo(&self) -> bool {
        self.url.trim_end_matches('/').ends_with(".fifo")
    }

    async fn receive(&self, wait: Duration, hide: Duration) -> Result<Vec<Message>, AwsError> {
        let call = (self.client.receive_message().queue_url(&self.url))
            .max_number_of_messages(MAX_BATCH as i32)
            .wait_time_seconds(seconds(wait))
            .visibility_timeout(seconds(hide))
            .message_system_attribute_names(ApproximateReceiveCount)
            .message_system_attribute_names(SentTimestamp);
        let reply = self.caller.sdk("sqs:ReceiveMessage", call.send()).await?;
        Ok(reply.messages.into_iter().flatten().filter_map(message).collect())
    }

    fn reconnect(&self) {
        self.wire.reconnect();
    }

    async fn delete(&self, receipts: &[String]) -> Result<Vec<Rejection>, AwsError> {
        const ACTION: &str = "sqs:DeleteMessage";
        let mut call = self.client.delete_message_batch().queue_url(&self.url);
        for (index, receipt) in receipts.iter().enumerate() {
            let entry = DeleteMessageBatchRequestEntry::builder()
                .id(index.to_string())
                .receipt_handle(receipt);
            call = call.entries(entry.build().map_err(|error| failure(ACTION, &cause(&error)))?);
        }
        Ok(rejections(ACTION, self.caller.sdk(ACTION, call.send()).await?.failed()))
    }

    async fn hide(&self, receipts: &[String], span: Duration) -> Result<Vec<Rejection>, AwsError> {
        const ACTION: &str = "sqs:ChangeMessageVisibility";
        let mut call = self.client.change_message_visibility_batch().queue_url(&self.url);
        for (index, receipt) in receipts.iter().enumerate() {
            let entry = ChangeMessageVisibilityBatchRequestEntry::builder()
                .id(index.to_string())
                .receipt_handle(receipt)
                .visibility_timeout(seconds(span));
            call = call.entries(entry.build().map_err(|error| failure(ACTION, &cause(&error)))?);
        }
        Ok(rejections(ACTION, self.caller.sdk(ACTION, call.send()).await?.failed()))
    }
}

fn seconds(span: Duration) -> i32 {
    span.as_secs().try_into().unwrap_or(i32::MAX)
}

fn message(wire: types::Message) -> Option<Message> {
    let attributes = wire.attributes.unwrap_or_default();
    let sent = attributes.get(&SentTimestamp).and_then(|text| text.parse().ok());
    let receives = attributes.get(&ApproximateReceiveCount).and_then(|text| text.parse().ok());
    Some(Message {
        id: wire.message_id?,
        receipt: wire.receipt_handle?,
        body: wire.body.unwrap_or_default(),
        receives: receives.unwrap_or(1),
        sent: sent.and_then(|milliseconds| Timestamp::from_millisecond(milliseconds).ok()),
    })
}

/// An entry's message is left out, since it quotes the receipt handle.
fn rejections(action: &str, failed: &[BatchResultErrorEntry]) -> Vec<Rejection> {
    let rejection = |entry: &BatchResultErrorEntry| {
        Some(Rejection {
            index: entry.id.parse().ok()?,
            error: refusal(action, &entry.code, ""),
            is_final: entry.sender_fault,
        })
    };
    failed.iter().filter_map(rejection).collect()
}
