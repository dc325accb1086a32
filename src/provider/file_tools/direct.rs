//! The file tools with no transport and no outer layer, for the fuzzers.

use std::sync::Arc;

use serde_json::{Map, Value};
use tokio::runtime::{Builder, Runtime};

use super::super::call::Call;
use super::super::clients::ClientProfile;
use super::super::path_locks::PathLocks;
use super::super::reply::into_result;
use super::super::tool::Tool;
use crate::audit::Log;
use crate::files::{Files, Quota};
use crate::policy::{Limits, Policy};
use crate::root::Root;

pub(crate) struct DirectTools {
    tools: Vec<Tool>,
    limits: Limits,
    runtime: Runtime,
}

impl DirectTools {
    pub(crate) fn new(root: &Arc<Root>, policy: &Policy) -> std::io::Result<Self> {
        let quota = Arc::new(Quota::new(Arc::clone(root), None, policy.limits.disk));
        let files = Files::new(Arc::clone(root), quota, policy);
        let tools = super::tools(files, Arc::new(PathLocks::new()), Log::disabled());
        Ok(Self {
            tools,
            limits: policy.limits.clone(),
            runtime: Builder::new_current_thread().build()?,
        })
    }

    /// The result as a client would get it. A panic is not caught.
    pub(crate) fn call(&self, name: &str, arguments: Map<String, Value>) -> Option<Value> {
        let tool = self.tools.iter().find(|tool| tool.spec.name == name)?;
        let outcome = self.runtime.block_on(tool.run(Call::unconnected(&self.limits), arguments));
        serde_json::to_value(into_result(outcome, &ClientProfile::OTHER, &self.limits)).ok()
    }
}
