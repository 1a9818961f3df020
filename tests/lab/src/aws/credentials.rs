//! STS and the Pod Identity agent, which trade a pod's token for credentials.

use std::fs;

use http::HeaderMap;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::server::{Refusal, elements, text};
use super::{ACCOUNT, Aws, SECRET};
use crate::{Launcher, scratch_dir};

pub(super) const POD_IDENTITY_PATH: &str = "/v1/credentials";
const POD_TOKEN: &str = "the-token-of-the-pod";

/// A way for a pod to get AWS credentials.
#[derive(Clone, Copy, Debug)]
pub enum Identity {
    /// IAM roles for service accounts.
    Irsa,
    /// EKS Pod Identity.
    PodIdentity,
}

impl Identity {
    /// The access key that it hands out.
    pub fn access_key(self) -> &'static str {
        match self {
            Self::Irsa => "lab-irsa",
            Self::PodIdentity => "lab-pod-identity",
        }
    }
}

impl Launcher {
    /// Replaces its fixed AWS keys with what EKS gives a pod.
    pub fn identity(self, identity: Identity, aws: &Aws) -> Self {
        let token = scratch_dir("identity").join("token");
        fs::write(&token, POD_TOKEN).expect("a token file");
        let keyless = self.without("AWS_ACCESS_KEY_ID").without("AWS_SECRET_ACCESS_KEY");
        match identity {
            Identity::Irsa => keyless
                .env("AWS_ROLE_ARN", format!("arn:aws:iam::{ACCOUNT}:role/lifeboat"))
                .env("AWS_WEB_IDENTITY_TOKEN_FILE", token),
            Identity::PodIdentity => keyless
                .env("AWS_CONTAINER_CREDENTIALS_FULL_URI", aws.url() + POD_IDENTITY_PATH)
                .env("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", token),
        }
    }
}

impl Aws {
    /// Makes the keys that it gives from now on last this many seconds, not an hour.
    pub fn set_key_life(&self, seconds: i64) {
        self.state().key_life = Some(seconds);
    }
}

/// A session token here is the time at which it expires.
pub(super) fn have_expired(headers: &HeaderMap, now: Timestamp) -> bool {
    let expiry = || headers.get("x-amz-security-token")?.to_str().ok()?.parse().ok();
    expiry().is_some_and(|expiry: Timestamp| expiry <= now)
}

pub(super) fn web_identity(params: &Value, expiry: Timestamp) -> Result<String, Refusal> {
    check(text(params, "WebIdentityToken"))?;
    let credentials = elements(&[
        ("AccessKeyId", Identity::Irsa.access_key()),
        ("SecretAccessKey", SECRET),
        ("SessionToken", &expiry.to_string()),
        ("Expiration", &expiry.to_string()),
    ]);
    let arn = format!("arn:aws:sts::{ACCOUNT}:assumed-role/lifeboat/lab");
    let user = elements(&[("Arn", &arn), ("AssumedRoleId", "lab")]);
    Ok(format!("<Credentials>{credentials}</Credentials><AssumedRoleUser>{user}</AssumedRoleUser>"))
}

pub(super) fn pod_identity(params: &Value, expiry: Timestamp) -> Result<String, Refusal> {
    check(text(params, "Token"))?;
    let credentials = json!({
        "AccessKeyId": Identity::PodIdentity.access_key(),
        "SecretAccessKey": SECRET,
        "Token": expiry,
        "AccountId": ACCOUNT,
        "Expiration": expiry,
    });
    Ok(credentials.to_string())
}

fn check(token: &str) -> Result<(), Refusal> {
    let refusal = || Refusal(400, "InvalidIdentityToken", "that is not the pod's token".into());
    (token == POD_TOKEN).then_some(()).ok_or_else(refusal)
}
