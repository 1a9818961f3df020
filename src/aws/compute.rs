//! Lifecycle hooks through the SDK, joined with our own EC2 client.

use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_autoscaling::types;

use super::caller::Caller;
use super::ec2::{self, Ec2};
use super::{
    AwsError, Compute, HookTimeouts, Instance, LifecycleAction, LifecycleHook, MAX_DESCRIBED,
    Transition, Visit,
};
use crate::model::LONGEST_HOOK;

pub struct Services {
    pub caller: Caller,
    pub ec2: Ec2,
    pub auto_scaling: aws_sdk_autoscaling::Client,
}

fn read_hook(hook: &types::LifecycleHook) -> Option<LifecycleHook> {
    Some(LifecycleHook {
        name: hook.lifecycle_hook_name()?.into(),
        transition: match hook.lifecycle_transition()? {
            "autoscaling:EC2_INSTANCE_LAUNCHING" => Transition::Launching,
            "autoscaling:EC2_INSTANCE_TERMINATING" => Transition::Terminating,
            _ => return None,
        },
        target: hook.notification_target_arn().filter(|arn| !arn.is_empty()).map(Into::into),
        timeouts: timeouts_of(hook),
    })
}

fn timeouts_of(hook: &types::LifecycleHook) -> Option<HookTimeouts> {
    let span = |seconds: Option<i32>| Some(Duration::from_secs(seconds?.try_into().ok()?));
    let heartbeat = span(hook.heartbeat_timeout)?;
    let global = span(hook.global_timeout).unwrap_or(LONGEST_HOOK.min(heartbeat * 100));
    Some(HookTimeouts { heartbeat, global })
}

#[async_trait]
impl Compute for Services {
    async fn describe(&self, instances: &[String]) -> Result<Vec<Instance>, AwsError> {
        let mut found = Vec::new();
        for ids in instances.chunks(MAX_DESCRIBED) {
            self.ec2.describe(&ec2::with_ids(ids), &mut |instance| found.push(instance)).await?;
        }
        Ok(found)
    }

    async fn each_with_tag_keys(&self, keys: &[String], visit: Visit<'_>) -> Result<(), AwsError> {
        self.ec2.describe(&ec2::with_tag_keys(keys), visit).await
    }

    async fn hooks_of(&self, group: &str) -> Result<Vec<LifecycleHook>, AwsError> {
        let call = self.auto_scaling.describe_lifecycle_hooks().auto_scaling_group_name(group);
        let reply = self.caller.sdk("autoscaling:DescribeLifecycleHooks", call.send()).await?;
        Ok(reply.lifecycle_hooks().iter().filter_map(read_hook).collect())
    }

    async fn heartbeat(&self, action: &LifecycleAction) -> Result<(), AwsError> {
        let call = (self.auto_scaling.record_lifecycle_action_heartbeat())
            .auto_scaling_group_name(&action.group)
            .lifecycle_hook_name(&action.hook)
            .instance_id(&action.instance)
            .set_lifecycle_action_token(action.token.clone());
        self.caller.sdk("autoscaling:RecordLifecycleActionHeartbeat", call.send()).await.map(drop)
    }

    async fn complete(&self, action: &LifecycleAction) -> Result<(), AwsError> {
        let call = (self.auto_scaling.complete_lifecycle_action())
            .auto_scaling_group_name(&action.group)
            .lifecycle_hook_name(&action.hook)
            .instance_id(&action.instance)
            .set_lifecycle_action_token(action.token.clone())
            .lifecycle_action_result("CONTINUE");
        self.caller.sdk("autoscaling:CompleteLifecycleAction", call.send()).await.map(drop)
    }
}
