//! The real binary against a real control plane. `docs/testing.md` explains the lab.

mod advisories;
mod budgets;
mod chart;
mod commands;
mod doctor;
mod drain;
mod events;
mod forged;
mod imds;
mod last_call;
mod marks;
mod monitoring;
mod plan;
mod pod_rules;
mod policy;
mod queue;
mod recovery;
mod replies;
mod requests;
mod scene;
mod signals;
mod start_up;
mod the_lab;
mod tools;
mod undo;
mod webhooks;
