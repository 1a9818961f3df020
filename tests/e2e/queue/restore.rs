//! etcd is restored from a backup, so that resource versions go back.

use lab::messages::*;

use super::*;
use crate::ends::claims;

#[tokio::test]
async fn after_etcd_is_restored_drains_in_flight_go_on_and_a_new_warning_is_acted_on() {
    let lab = Lab::private().await;
    let account = lab.account(&[NODE_MODE_RIGHTS, VOLUME_RIGHTS].concat()).await;
    let fleet = Fleet { lab, aws: Aws::start(), account };
    let held = async |name| tokio::join!(fleet.busy(name), fleet.hold(name));
    let (earlier, later, idle) = tokio::join!(held("earlier"), held("later"), fleet.busy("idle"));
    let _lifeboat = fleet.lifeboat().start().await;
    // The deadline is so far off that no last call can finish a drain that is stuck.
    let warn = |node: &TestNode| fleet.aws.send(capacity_reservation(&node.instance, 900));
    warn(&earlier.0);
    fleet.held("earlier").await;

    let backup = fleet.lab.plane.back_up();
    // More versions than the restored cluster will reach during this test.
    for count in 0..300 {
        idle.patch(json!({"metadata": {"annotations": {"lab/count": count.to_string()}}})).await;
    }
    earlier.0.heartbeat().await;
    warn(&later.0);
    fleet.held("later").await;
    fleet.lab.plane.restore(&backup).await;
    assert!(!idle.view().await.annotations.contains_key("lab/count"));

    let goes_on = async |(node, budget): &(TestNode, Value)| {
        node.cordoned().await;
        fleet.lab.delete(budget).await;
        fleet.drained(node).await;
        let what = format!("{} is recorded as drained", node.name);
        node.until(&what, |node| node.record()["phase"] == "drained").await;
    };
    let a_new_warning_is_acted_on = async {
        let message = fleet.aws.send(spot(&idle.instance));
        idle.cordoned().await;
        tokio::join!(fleet.drained(&idle), fleet.aws.deleted(message));
    };
    let (a_drain_in_the_backup_goes_on, a_drain_since_the_backup_goes_on) =
        (goes_on(&earlier), goes_on(&later));
    claims!(
        a_drain_in_the_backup_goes_on,
        a_drain_since_the_backup_goes_on,
        a_new_warning_is_acted_on
    );
}
