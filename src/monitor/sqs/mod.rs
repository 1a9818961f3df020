//! The queue: what its messages say, and keeping each one until its work is done.

mod inbox;
pub mod parse;

pub use inbox::{Options, Sqs};

#[cfg(test)]
const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/messages");

/// The text of an example message.
#[cfg(test)]
pub fn example(name: &str) -> String {
    std::fs::read_to_string(format!("{EXAMPLES}/{name}.json")).unwrap()
}
