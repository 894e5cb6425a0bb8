//! Kubernetes carries no messages. A command writes to each Node, and reads its agent's report.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use gpuvet_model::health::scheduler_copy::FieldUpdate;
use gpuvet_model::messages::admin::AdminRequest;
use gpuvet_model::messages::report::ReportedNode;
use gpuvet_scheduler::{CopyChange, Error, Reports, Result, Route, Transport};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::connection::Client;
use crate::api::{Patch, Target};
use crate::reports::report::{self, Reported};
use crate::reports::{copies, notices};

const ONE_CALL: Duration = Duration::from_secs(8);
/// Thousands of nodes are a hundred megabytes, and a laptop may be far away.
const WHOLE_LIST: Duration = Duration::from_mins(3);

fn deadline() -> Instant {
    Instant::now() + ONE_CALL
}

impl Route for Client {
    fn transport(&mut self) -> Result<&mut dyn Transport> {
        let why = "Kubernetes carries no messages between nodes";
        Err(Error::Rejected(why.into()))
    }

    fn reports(&self) -> Option<&dyn Reports> {
        Some(self)
    }
}

impl Reports for Client {
    fn user(&self) -> Result<String> {
        let reviews = Target::all("authentication.k8s.io/v1", "selfsubjectreviews");
        let review: Value = self.api.create(&reviews, &json!({}), deadline())?;
        let name = review["status"]["userInfo"]["username"].as_str();
        let name = name.ok_or_else(|| Error::Rejected("the API server names no user".into()))?;
        Ok(name.into())
    }

    fn reported_nodes(&self, selector: Option<&str>) -> Result<Vec<ReportedNode>> {
        // A login may wait for a person, which must not use up a deadline.
        let logged_in = self.api.server();
        logged_in.map_err(|error| Error::NotSent(format!("{error:#}")))?;

        let nodes = Target::all("v1", "nodes");
        // A server that does not answer must show long before the whole list is overdue.
        self.api.first::<IgnoredAny>(&nodes, 1, deadline())?;

        let nodes = nodes.with("labelSelector", selector.unwrap_or_default());
        let nodes: Vec<Reported> = self.api.list(&nodes, Instant::now() + WHOLE_LIST)?;
        Ok(nodes.into_iter().map(|node| node.0).collect())
    }

    fn reported_node(&self, name: &str) -> Result<Option<ReportedNode>> {
        match report::read(&self.api, name, deadline()) {
            Err(error) if error.is_not_found() => Ok(None),
            read => Ok(Some(read?)),
        }
    }

    fn try_change(&self, name: &str) -> Result<()> {
        let target = Target::node(name).with("dryRun", "All");
        let patch = copies::patch(&FieldUpdate::Extra("{}".into()));
        self.api
            .patch::<IgnoredAny>(&target, Patch::Merge, &patch, deadline())?;
        Ok(())
    }

    fn update_copies(
        &self,
        nodes: Vec<&mut ReportedNode>,
        change: CopyChange,
    ) -> BTreeMap<String, Error> {
        copies::update_all(&self.api, nodes, change)
    }

    fn leave_notice(&self, name: &str, order: u32, notice: &AdminRequest) -> Result<()> {
        let patch = notices::patch_to_leave(order, notice);
        self.api
            .patch::<IgnoredAny>(&Target::node(name), Patch::Merge, &patch, deadline())?;
        Ok(())
    }
}
