//! What EC2 shows late or only on request, and where the calls go.

use lab::from_now;
use lab::messages::*;

use super::*;

#[tokio::test]
async fn an_instance_that_is_hidden_or_whose_tag_shows_late_is_still_ours() {
    let fleet = Fleet::new().await;
    let new = Instance { launched: from_now(-20), ..Instance::default() };
    let (late, hidden) = tokio::join!(
        fleet.busy_of(new.clone().unmanaged(), "late"),
        fleet.busy_of(Instance { hidden: true, ..Instance::default() }, "hidden"),
    );
    let _lifeboat = fleet.lifeboat().start().await;
    fleet.aws.deleted(fleet.aws.send(rebalance(&hidden.instance))).await;
    fleet.drained(&hidden).await;

    let (hook, _) = fleet.scale_in(&late.instance);
    fleet.called("DescribeInstances", fleet.aws.calls_to("DescribeInstances").len() + 2).await;
    fleet.assert_untouched(&late).await;
    fleet.aws.add(new);
    fleet.aws.continued(&hook).await;
    fleet.drained(&late).await;
    fleet.aws.send_all([(); 5].map(|()| spot(&Instance::default().id)));
    fleet.aws.emptied().await;
    let calls = fleet.aws.calls_to("DescribeInstances");
    let filtered: Vec<_> =
        calls.iter().filter(|it| it.params["Filter.1.Name"].is_string()).collect();
    assert!(!filtered.is_empty() && filtered.iter().all(|it| it.params["MaxResults"] == "200"));
}

#[tokio::test]
async fn a_host_in_the_queues_url_that_is_not_used_is_one_warning() {
    let fleet = Fleet::new().await;
    let url = fleet.aws.queue_url().replace("127.0.0.1", "127.0.0.2");
    let lifeboat = fleet.lifeboat().env("QUEUE_URL", url).start().await;
    fleet.aws.deleted(fleet.aws.send(test_notification())).await;

    let [warning] = &lifeboat.complaints()[..] else { panic!("{:?}", lifeboat.complaints()) };
    assert!(warning.mentions("AWS_ENDPOINT_URL_SQS=http://127.0.0.2"), "{warning:?}");
}
