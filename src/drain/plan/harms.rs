//! The risks to a pod itself: that it loses its work, or its time to stop.

use super::allowance::Delay;
use super::risks::{Group, Risk, RiskKind, groups, pods_in, risk};
use super::{Options, PodPlan};
use crate::model::Treatment;

pub fn find<'a>(pods: &[PodPlan<'a>], options: &Options) -> Vec<Risk<'a>> {
    let mut risks = of_time(pods, options);
    if options.terms.deadline.is_some() {
        let is_protected = |it: &PodPlan| it.verdict.treatment == Treatment::Protect;
        risks.extend(each(pods, RiskKind::ProtectedPod, is_protected, |pods| {
            format!("The settings keep {pods} here, to go down with the machine.")
        }));
        let loses_work = |it: &PodPlan| it.loses_work && !is_protected(it);
        risks.extend(each(pods, RiskKind::LostWork, loses_work, |pods| {
            format!("The work of {pods} is lost, unless it is finished or saved in time.")
        }));
    }
    if options.terms.last_call.is_some() {
        let is_exempt = |it: &PodPlan| {
            it.verdict.handling.evict_only && it.ruling.is_some() && it.pod.is_subject_to_budgets()
        };
        risks.extend(each(pods, RiskKind::EvictOnly, is_exempt, |pods| {
            format!(
                "The rule evict-only keeps last call from {pods}. If its budget stays shut, such \
                 a pod gets no SIGTERM at all. Drop the rule, and declare lifeboat/stop-time."
            )
        }));
    }
    risks
}

/// One risk for each workload that has such pods.
fn each<'a>(
    pods: &[PodPlan<'a>],
    kind: RiskKind,
    applies: impl Fn(&PodPlan) -> bool,
    message: impl Fn(String) -> String,
) -> Vec<Risk<'a>> {
    let groups = groups(pods, |it| applies(it).then_some(it.workload)).into_iter();
    let risks = groups.map(|(workload, group)| {
        let pods = match group[..] {
            [only] if only.pod.controller.is_none() => workload.to_string(),
            _ => format!("{} of {workload}", pods_in(&group)),
        };
        risk(kind, &group, message(pods))
    });
    risks.collect()
}

fn of_time<'a>(pods: &[PodPlan<'a>], options: &Options) -> Vec<Risk<'a>> {
    let groups = groups(pods, |it| {
        let is_forced = options.terms.last_call.is_some() && !it.verdict.handling.evict_only;
        let kind = if it.gets? >= it.needs() {
            return None;
        } else if it.stop_time.is_none() && u64::from(it.grace) > options.deadline.as_secs() {
            RiskKind::GraceTooLong
        } else if it.delay == Some(Delay::Held) && !is_forced {
            // It may never be told to stop, as the risk that holds it says.
            return None;
        } else {
            RiskKind::TooLittleTime
        };
        Some((kind, it.workload, is_forced))
    });
    let risks = groups.into_iter().filter_map(|((kind, _, is_forced), group)| {
        Some(risk(kind, &group, shortfall(&group, is_forced)?))
    });
    risks.collect()
}

/// Describes the pod that lacks the most.
fn shortfall(group: &Group, is_forced: bool) -> Option<String> {
    let worst = group.iter().max_by_key(|it| it.needs().saturating_sub(it.gets.unwrap_or(0)))?;
    let (workload, needs, gets) = (worst.workload, worst.needs(), worst.gets?);
    let when = match worst.delay {
        None => "",
        Some(Delay::Held) => " if it stays held",
        Some(Delay::Finishing) => " if it does not finish first",
        Some(Delay::EarlierWave) => " if the pods before it are slow",
    };
    let fate = if !is_forced {
        "The machine may go while it is still stopping"
    } else if worst.delay.is_some() && worst.stop_time.is_none() {
        "Its grace period is shortened to fit. Declare what it needs with lifeboat/stop-time"
    } else {
        "Its grace period is shortened to fit"
    };
    Some(format!("{workload} may take {needs} s to stop, and has {gets} s{when}. {fate}."))
}
