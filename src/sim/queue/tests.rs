use super::plan::Plan;
use super::{checks, run};

#[test]
fn ten_thousand_events_leave_nothing_behind() {
    fastrand::seed(0);
    let outcome = run::fleet(&Plan::long(2450));
    assert_eq!(checks::the_end(&outcome), []);
    let sent = outcome.aws.cloud().sent;
    assert!(sent >= 10_000, "only {sent} messages");
    let left: Vec<_> = outcome.sizes.into_iter().filter(|(_, size)| *size > 0).collect();
    assert_eq!(left, [("groups", 1), ("members", 1), ("nodes", 1)], "only the bystander is left");
}
