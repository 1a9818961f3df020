//! What a case asks of its drain.

use jiff::Timestamp;

use super::Kind;

/// What holds for one drain. A stronger signal changes it in flight.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct DrainTerms {
    /// Of the signal that leads the case. A drain from the command line has none.
    pub kind: Option<Kind>,
    pub urgent: bool,
    /// When the machine is expected to go.
    pub deadline: Option<Timestamp>,
    /// The deadline, if any, for which budgets may be bypassed and grace periods shortened.
    pub last_call: Option<Timestamp>,
    /// If the deadline is a lifecycle hook's, when half of the hook's time has passed.
    pub halfway: Option<Timestamp>,
    /// The machine may never go, so pods whose work or data would be lost stay.
    pub spares: bool,
    /// The DaemonSet pods that ask for it are still to be stopped.
    pub stops_daemons: bool,
    /// This process has yet to complete a hook, or to say how the drain ended.
    pub keeps_own_pod: bool,
    /// The cordon is still awaited, so the pods are only looked at.
    pub is_preparing: bool,
    /// The node has been emptied, and is only watched for pods that land.
    pub is_emptied: bool,
    pub kubelet: Kubelet,
}

/// Whether anything on the node will confirm that a pod has stopped.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Kubelet {
    #[default]
    Ready,
    Silent,
    /// The machine is off, so its pods have stopped.
    Off,
}
