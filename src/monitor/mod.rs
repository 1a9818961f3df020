//! Sources of interruption signals. A monitor reports what AWS says and decides nothing.

pub mod imds;
pub mod sqs;
