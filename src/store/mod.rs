//! One case for each instance: its events merged, what they call for, and the record that outlives
//! a restart. Nothing here does I/O.

pub mod adoption;
mod case;
mod lifetime;
pub mod marks;
pub mod phase;
pub mod policy;
mod record;
pub mod terms;

pub use case::Case;
pub use record::Record;
