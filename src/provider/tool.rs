//! One tool: its listing, its schema and its handler.

use std::future::Future;
use std::sync::{Arc, LazyLock};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use rmcp::model::{JsonObject, ToolAnnotations};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use super::arguments::{self, ArgumentError};
use super::call::Call;
use super::reply::{Outcome, ToolError};

type Started = Result<BoxFuture<'static, Outcome>, ArgumentError>;
type Handler = Box<dyn Fn(Call, JsonObject, &JsonObject) -> Started + Send + Sync>;

pub(crate) struct Tool {
    pub(crate) spec: &'static Spec,
    /// Made on first use, to keep the start quick.
    schema: LazyLock<JsonObject>,
    handler: Handler,
}

/// What a client is told about a tool. Constant, so that it costs nothing until it is listed.
pub(crate) struct Spec {
    pub(crate) name: &'static str,
    pub(crate) title: &'static str,
    pub(crate) description: &'static str,
    pub(crate) effect: Effect,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Effect {
    Reads,
    /// Changes something, but nothing that was there is lost.
    Adds {
        idempotent: bool,
    },
    Destroys {
        idempotent: bool,
    },
}

impl Tool {
    /// The handler runs on the provider's one thread: long work goes through [`Call::blocking`].
    ///
    /// `Arguments` gives the tool's schema, and its fields' doc comments are what a model reads.
    pub(crate) fn new<State, Arguments, Answer>(
        spec: &'static Spec,
        state: &Arc<State>,
        handler: impl Fn(Arc<State>, Call, Arguments) -> Answer + Send + Sync + 'static,
    ) -> Self
    where
        State: Send + Sync + 'static,
        Arguments: DeserializeOwned + JsonSchema,
        Answer: Future<Output = Outcome> + Send + 'static,
    {
        let state = Arc::clone(state);
        let handler = move |call, arguments, schema: &JsonObject| {
            Ok(handler(Arc::clone(&state), call, arguments::parse(arguments, schema)?).boxed())
        };
        Self {
            spec,
            schema: LazyLock::new(arguments::schema::<Arguments>),
            handler: Box::new(handler),
        }
    }

    pub(crate) async fn run(&self, call: Call, arguments: JsonObject) -> Outcome {
        let running = (self.handler)(call, arguments, &self.schema).map_err(|cause| {
            let (name, signature) = (self.spec.name, arguments::signature(&self.schema));
            ToolError::new(format!("Invalid arguments for {name}: {cause}. It takes: {signature}"))
        });
        running?.await
    }

    pub(super) fn takes(&self, argument: &str) -> bool {
        self.schema.get("properties").is_some_and(|it| it.get(argument).is_some())
    }

    pub(super) fn listing(&self) -> rmcp::model::Tool {
        let Spec { name, title, description, effect } = *self.spec;
        let hints = ToolAnnotations::new();
        let hints = match effect {
            Effect::Reads => hints.read_only(true),
            Effect::Adds { idempotent } => {
                hints.read_only(false).destructive(false).idempotent(idempotent)
            }
            Effect::Destroys { idempotent } => {
                hints.read_only(false).destructive(true).idempotent(idempotent)
            }
        };
        rmcp::model::Tool::new(name, description, self.schema.clone())
            .with_title(title)
            .with_annotations(hints)
    }
}
