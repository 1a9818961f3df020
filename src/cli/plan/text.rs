//! The plan for people.

use super::Estimate;
use crate::drain::plan::{NodePlan, Outcome, Plan, PodPlan, Ruling};
use crate::model::Reason;
use crate::util::text::printable;

const WIDTH: usize = 100;

/// `ranked` asks for the ranking even of a single node.
pub fn render(estimate: &Estimate, with_pods: bool, ranked: bool) -> String {
    let Estimate { plan, options, warnings, .. } = estimate;
    let seconds = options.deadline.as_secs();
    let mut sections = Vec::new();
    if with_pods {
        sections.extend(plan.nodes.iter().flat_map(|it| node(it, seconds)));
    }
    if ranked || plan.nodes.len() > 1 {
        sections.extend(ranking(plan, seconds));
    }
    if !with_pods && plan.is_at_risk() {
        sections.push("Name a node, or add --pods, to see each risk explained.\n".into());
    }
    sections.extend(warnings.iter().map(|warning| wrap(&format!("Warning: {warning}"), "")));
    sections.push(footer(estimate));
    sections.join("\n")
}

fn node(node: &NodePlan, seconds: u64) -> Vec<String> {
    let answer = if node.risks.is_empty() && node.has_ignored_risks {
        format!("only ignored risks with {seconds} s to get out")
    } else if node.risks.is_empty() {
        format!("should get out in {seconds} s")
    } else {
        format!("AT RISK with {seconds} s to get out")
    };
    let [evict, block, skip] =
        [Outcome::Evict, Outcome::MayBlock, Outcome::Skip].map(|outcome| node.count(outcome));
    let mut sections = vec![format!(
        "Node {}: {answer} ({evict} evict, {block} may-block, {skip} skip)\n",
        node.name
    )];
    if !node.pods.is_empty() {
        let titles = ["NAMESPACE", "POD", "OUTCOME", "GRACE", "BUDGET", "REASON"];
        sections.push(table(titles, node.pods.iter().map(row)));
    }
    if !node.risks.is_empty() {
        let risks = node.risks.iter();
        let risks = risks.map(|it| format!("  {}\n{}", it.kind.code(), wrap(&it.message, "    ")));
        sections.push(format!("  Risks, gravest first:\n{}", risks.collect::<String>()));
    }
    sections
}

fn row(planned: &PodPlan) -> [String; 6] {
    let stays = planned.outcome() == Outcome::Skip;
    let budget = match planned.budgets[..] {
        _ if stays => "-".into(),
        _ if !planned.checked => "unchecked".into(),
        [] => "-".into(),
        [one] if planned.ruling == Some(Ruling::Allowed) => {
            format!("{} (allows {})", one.name, one.allowed)
        }
        _ => planned.budgets.iter().map(|it| it.name.as_str()).collect::<Vec<_>>().join(","),
    };
    let (_, mut reason) = planned.reason();
    if stays {
        reason += if planned.is_protected() { " (protective)" } else { " (normal)" };
    }
    let unasked = planned.ruling.filter(|it| matches!(it, Ruling::Unready | Ruling::Exempt));
    let said_below =
        planned.outcome() == Outcome::Evict && planned.verdict.reason == Reason::EmptyDir;
    let mut notes = if said_below { Vec::new() } else { vec![reason] };
    notes.extend(unasked.filter(|_| !planned.budgets.is_empty()).map(|it| it.to_string()));
    notes.extend(planned.rules().iter().map(|rule| format!("rule: {rule}")));
    notes.extend(planned.loses_empty_dir().then(|| "its emptyDir data is lost".into()));
    [
        planned.pod.name.namespace.clone(),
        planned.pod.name.name.clone(),
        planned.outcome().code().into(),
        if stays { "-".into() } else { format!("{}s", planned.grace) },
        budget,
        notes.join("; "),
    ]
}

fn ranking(plan: &Plan, seconds: u64) -> Vec<String> {
    let nodes = plan.nodes_at_risk();
    let total = plan.nodes.len();
    let count = format!("Nodes at risk with {seconds} s to get out: {} of {total}\n", nodes.len());
    if nodes.is_empty() {
        return vec![count];
    }
    let nodes = nodes.iter().map(|(node, exposure)| {
        let pods = format!("{} of {}", exposure.pods.len(), node.pods.len());
        [node.name.into(), pods, exposure.codes().join(", ")]
    });
    let workloads = plan.workloads_at_risk();
    let rows = workloads.iter().map(|it| {
        [
            it.workload.namespace.into(),
            format!("{}/{}", it.workload.kind, it.workload.name),
            it.exposure.pods.len().to_string(),
            it.nodes.len().to_string(),
            it.exposure.codes().join(", "),
        ]
    });
    vec![
        count,
        table(["NODE", "PODS AT RISK", "RISKS"], nodes),
        format!("Workloads at risk: {}\n", workloads.len()),
        table(["NAMESPACE", "WORKLOAD", "PODS", "NODES", "RISKS"], rows),
    ]
}

fn footer(Estimate { plan, options, config, .. }: &Estimate) -> String {
    let rules = &options.rules;
    let mut used = vec![
        format!("deadline {} s", options.deadline.as_secs()),
        config.as_ref().map_or("no settings file".into(), |path| format!("settings from {path}")),
        format!("last call {}", if options.last_call { "on" } else { "off" }),
        format!("emptyDir pods {}", if rules.protect_empty_dir { "protected" } else { "evicted" }),
    ];
    used.extend(options.grace.map(|grace| format!("every grace period {grace} s")));
    if !rules.pod_rules.is_empty() {
        used.push(format!("pod rules: {}", rules.pod_rules.len()));
    }
    used.extend(
        rules.skip_tolerating.iter().map(|key| format!("skipping pods that tolerate {key}")),
    );
    used.extend(options.ignored.iter().map(|kind| format!("ignoring {}", kind.code())));
    format!(
        "This is an estimate, made at {:.0}. Nothing was changed.\n{}",
        plan.made_at,
        wrap(&format!("Options: {}.", used.join(", ")), "")
    )
}

fn table<const N: usize>(titles: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows = [titles.map(String::from)].into_iter().chain(rows);
    let rows: Vec<_> = rows.map(|row| row.map(|cell| printable(&cell))).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or_default().min(WIDTH)
    });
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("  {cell:width$}"));
        format!("{}\n", cells.collect::<String>().trim_end())
    };
    rows.iter().map(line).collect()
}

fn wrap(text: &str, indent: &str) -> String {
    let mut lines: Vec<String> = Vec::new();
    for word in printable(text).split_whitespace() {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() < WIDTH => line.extend([" ", word]),
            _ => lines.push(format!("{indent}{word}")),
        }
    }
    lines.join("\n") + "\n"
}
