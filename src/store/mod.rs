//! One case for each instance: its events merged, and the record that outlives a restart.

mod case;
mod record;

pub use case::{Case, CaseChange, Cause};
pub use record::{Marks, Record, RecordedPhase};
