//! Records that an earlier release wrote must resume, though their messages never come again.

use lab::from_now;

use super::ends::given_back_from;
use super::*;
use crate::ends::{PLANNED, claims, keeps_marks};
use crate::records::{expiring_in, lead_time_of, plant};
use crate::scene::{ALL_MARKS, MAINTENANCE_TAINT};
use crate::webhooks::with_settings;

#[tokio::test]
async fn a_released_record_in_any_phase_is_finished_or_undone_without_its_message() {
    let fleet = Fleet::new().await;
    let (noted, cordoned, draining, drained) = tokio::join!(
        fleet.busy("noted"),
        fleet.busy("cordoned"),
        fleet.slow("draining"),
        fleet.node("drained")
    );
    let before = tokio::join!(cordoned.view(), drained.view());
    let (hook, expiry) = (fleet.aws.terminating(&draining.instance), from_now(15));
    let (planned, ..) = tokio::join!(
        plant("queue-noted.json", &noted, 0),
        plant("queue-cordoned.json", &cordoned, expiring_in(15)),
        plant("queue-draining.json", &draining, 0),
        plant("queue-drained.json", &drained, 60),
    );
    let _lifeboat = with_settings(fleet.uncapped(), PLANNED).enable(ALL_MARKS).start().await;

    let noted_maintenance_is_drained = fleet.stopped_from(lead_time_of(&planned), "noted");
    let a_rebalance_cordon_expires = async {
        given_back_from(expiry, &cordoned, &before.0).await;
        assert!(fleet.kubelet().is_serving("cordoned"));
    };
    let a_hook_is_completed_after_its_drain = async {
        fleet.kubelet().told_to_stop("draining").await;
        fleet.keep_waiting(&[&hook]).await;
        fleet.kubelet().finish("draining").await;
        fleet.aws.continued(&hook).await;
    };
    let a_drained_stop_is_undone_by_a_start = async {
        keeps_marks(&drained, MAINTENANCE_TAINT).await;
        fleet.start_instance(&drained).await;
        returns_to(&drained, &before.1).await;
    };
    claims!(
        noted_maintenance_is_drained,
        a_rebalance_cordon_expires,
        a_hook_is_completed_after_its_drain,
        a_drained_stop_is_undone_by_a_start,
    );
}
