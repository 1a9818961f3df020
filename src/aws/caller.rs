//! What every call shares: the credentials and the time limit.

use std::error::Error;
use std::time::Duration;

use aws_sdk_sqs::error::{ProvideErrorMetadata, SdkError};

use super::AwsError;
use super::credentials::Cache;
use super::error::{cause, failure, refusal};

/// How the services say that the credentials are no longer good.
const STALE_CREDENTIALS: [&str; 7] = [
    "AuthFailure",
    "ExpiredToken",
    "ExpiredTokenException",
    "InvalidClientTokenId",
    "InvalidSecurity",
    "RequestExpired",
    "UnrecognizedClientException",
];

#[derive(Clone)]
pub struct Caller {
    pub credentials: Cache,
    /// For one call, including the credentials that it may have to fetch.
    pub timeout: Duration,
}

impl Caller {
    pub async fn within<T>(
        &self,
        action: &str,
        call: impl Future<Output = Result<T, AwsError>>,
    ) -> Result<T, AwsError> {
        let late = |_| failure(action, &format!("no answer within {:?}", self.timeout));
        tokio::time::timeout(self.timeout, call).await.map_err(late)?
    }

    /// Makes one call through an SDK client.
    pub async fn sdk<T, E: ProvideErrorMetadata + Error + 'static>(
        &self,
        action: &str,
        call: impl Future<Output = Result<T, SdkError<E>>>,
    ) -> Result<T, AwsError> {
        let sort = |error: SdkError<E>| match (error.code(), error.raw_response()) {
            (Some(code), _) => self.refused(action, code, error.message().unwrap_or_default()),
            (None, Some(reply)) => {
                failure(action, &format!("unreadable reply with status {}", reply.status()))
            }
            (None, None) => failure(action, &cause(&error)),
        };
        self.within(action, async { call.await.map_err(sort) }).await
    }

    pub fn refused(&self, action: &str, code: &str, message: &str) -> AwsError {
        if STALE_CREDENTIALS.contains(&code) {
            self.credentials.refused();
        }
        refusal(action, code, message)
    }
}
