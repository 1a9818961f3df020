//! Queue mode on a slow, far or faulty cluster.

mod doomed;
mod lease;
mod reads;
