//! Checks a Signature Version 4 without the SDK's signer, which the binary uses.

use http::{HeaderMap, Uri};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use sha2::{Digest, Sha256};

/// Of every access key in the lab.
pub(crate) const SECRET: &str = "lab";

/// For a POST with no query, as all these calls are.
pub(super) fn is_valid(service: &str, uri: &Uri, headers: &HeaderMap, body: &[u8]) -> bool {
    let header = |name: &str| headers.get(name).and_then(|it| it.to_str().ok()).unwrap_or_default();
    let field = |name: &str| {
        let mut fields = header("authorization").split([' ', ',']);
        fields.find_map(|field| field.strip_prefix(name)).unwrap_or_default()
    };
    let (scope, signed) =
        (field("Credential=").split_once('/').unwrap_or_default().1, field("SignedHeaders="));
    let lines: String =
        signed.split(';').map(|name| format!("{name}:{}\n", header(name))).collect();
    let request = format!("POST\n{}\n\n{lines}\n{signed}\n{:x}", uri.path(), Sha256::digest(body));
    let text = format!(
        "AWS4-HMAC-SHA256\n{}\n{scope}\n{:x}",
        header("x-amz-date"),
        Sha256::digest(request)
    );
    let signature =
        scope.split('/').chain([&*text]).fold(format!("AWS4{SECRET}").into_bytes(), hmac);
    let hex: String = signature.iter().map(|byte| format!("{byte:02x}")).collect();
    let mut must_be_signed = ["host", "x-amz-date", "x-amz-security-token"].into_iter();
    field("Signature=") == hex
        && scope.ends_with(&format!("/{service}/aws4_request"))
        && must_be_signed.all(|name| !headers.contains_key(name) || signed.contains(name))
}

/// AWS allows five minutes either way.
pub(super) fn is_timely(headers: &HeaderMap, now: Timestamp) -> bool {
    let signed = || {
        let date = DateTime::strptime("%Y%m%dT%H%M%SZ", headers.get("x-amz-date")?).ok()?;
        Offset::UTC.to_timestamp(date).ok()
    };
    signed().is_some_and(|signed| signed.duration_until(now).as_secs().abs() <= 300)
}

/// For a key of at most one block.
fn hmac(mut key: Vec<u8>, text: &str) -> Vec<u8> {
    key.resize(64, 0);
    let keyed =
        |pad: u8| Sha256::new_with_prefix(Vec::from_iter(key.iter().map(|byte| byte ^ pad)));
    keyed(0x5c).chain_update(keyed(0x36).chain_update(text).finalize()).finalize().to_vec()
}
