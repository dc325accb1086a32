//! One tool: its listing, its flat schema and its handler.

use std::future::Future;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use rmcp::model::{JsonObject, ToolAnnotations};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::call::Call;
use super::reply::{Failure, Outcome};

type Handler = Box<dyn Fn(Call, Value) -> BoxFuture<'static, Outcome> + Send + Sync>;

pub(crate) struct Tool {
    pub(crate) spec: &'static Spec,
    handler: Handler,
}

/// What a client is told about a tool. Constant, so that it costs nothing until it is listed.
pub(crate) struct Spec {
    pub(crate) name: &'static str,
    pub(crate) title: &'static str,
    pub(crate) description: &'static str,
    pub(crate) effect: Effect,
    pub(crate) parameters: &'static [Parameter],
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

pub(crate) struct Parameter {
    name: &'static str,
    kind: Kind,
    description: &'static str,
    required: bool,
}

/// The only shapes that a schema takes: some clients reject `anyOf`, `$ref` and formats.
pub(crate) enum Kind {
    String,
    Integer,
    Boolean,
    OneOf(&'static [&'static str]),
    Strings,
    StringMap,
    Objects(&'static [Parameter]),
}

/// An empty description is left out of the schema.
pub(crate) const fn required(
    name: &'static str,
    kind: Kind,
    description: &'static str,
) -> Parameter {
    Parameter { name, kind, description, required: true }
}

pub(crate) const fn optional(
    name: &'static str,
    kind: Kind,
    description: &'static str,
) -> Parameter {
    Parameter { name, kind, description, required: false }
}

impl Tool {
    /// The handler runs on the provider's one thread: long work goes through [`Call::blocking`].
    pub(crate) fn new<State, Arguments, Answer>(
        spec: &'static Spec,
        state: &Arc<State>,
        handler: impl Fn(Arc<State>, Call, Arguments) -> Answer + Send + Sync + 'static,
    ) -> Self
    where
        State: Send + Sync + 'static,
        Arguments: DeserializeOwned,
        Answer: Future<Output = Outcome> + Send + 'static,
    {
        let state = Arc::clone(state);
        let handler = move |call, arguments| match serde_json::from_value(arguments) {
            Ok(arguments) => handler(Arc::clone(&state), call, arguments).boxed(),
            Err(cause) => std::future::ready(Err(spec.bad_arguments(&cause))).boxed(),
        };
        Self { spec, handler: Box::new(handler) }
    }

    pub(crate) async fn run(&self, call: Call, arguments: JsonObject) -> Outcome {
        let mut arguments = Value::Object(arguments);
        tidy(&mut arguments);
        (self.handler)(call, arguments).await
    }
}

/// Models send `null` for an argument that they mean to leave out. Some clients keep every number
/// as a float, and to JSON Schema `2.0` is an integer.
fn tidy(value: &mut Value) {
    match value {
        Value::Object(members) => members.retain(|_, member| {
            tidy(member);
            !member.is_null()
        }),
        Value::Array(items) => items.iter_mut().for_each(tidy),
        Value::Number(number) if number.is_f64() => {
            if let Some(whole) = number.as_f64().filter(|it| it.fract() == 0.0 && *it >= 0.0) {
                *value = (whole as u64).into();
            }
        }
        _ => {}
    }
}

impl Spec {
    pub(super) fn listing(&self) -> rmcp::model::Tool {
        let hints = ToolAnnotations::new();
        let hints = match self.effect {
            Effect::Reads => hints.read_only(true),
            Effect::Adds { idempotent } => {
                hints.read_only(false).destructive(false).idempotent(idempotent)
            }
            Effect::Destroys { idempotent } => {
                hints.read_only(false).destructive(true).idempotent(idempotent)
            }
        };
        rmcp::model::Tool::new(self.name, self.description, object_schema(self.parameters))
            .with_title(self.title)
            .with_annotations(hints)
    }

    fn bad_arguments(&self, cause: &serde_json::Error) -> Failure {
        let expected: Vec<String> = self.parameters.iter().map(Parameter::signature).collect();
        // serde quotes the offending value, which may be megabytes long.
        let cause: String = cause.to_string().chars().take(200).collect();
        Failure::new(format!(
            "Invalid arguments for {}: {cause}. It takes: {}",
            self.name,
            expected.join(", ")
        ))
    }
}

fn object_schema(parameters: &[Parameter]) -> JsonObject {
    let properties = parameters.iter().map(|it| (it.name.to_owned(), it.schema()));
    let required: Vec<&str> =
        parameters.iter().filter(|it| it.required).map(|it| it.name).collect();
    let mut schema = JsonObject::new();
    schema.insert("type".into(), "object".into());
    schema.insert("properties".into(), Value::Object(properties.collect()));
    if !required.is_empty() {
        schema.insert("required".into(), required.into());
    }
    schema
}

impl Parameter {
    fn schema(&self) -> Value {
        let mut schema = json!({ "type": self.kind.json_type() });
        match self.kind {
            Kind::String | Kind::Integer | Kind::Boolean => {}
            Kind::OneOf(choices) => schema["enum"] = json!(choices),
            Kind::Strings => schema["items"] = json!({ "type": "string" }),
            Kind::StringMap => {
                schema["properties"] = json!({});
                schema["additionalProperties"] = json!({ "type": "string" });
            }
            Kind::Objects(members) => schema["items"] = object_schema(members).into(),
        }
        if !self.description.is_empty() {
            schema["description"] = self.description.into();
        }
        schema
    }

    fn signature(&self) -> String {
        let mark = if self.required { "" } else { "?" };
        format!("{}{mark} ({})", self.name, self.kind.json_type())
    }
}

impl Kind {
    fn json_type(&self) -> &'static str {
        match self {
            Self::String | Self::OneOf(_) => "string",
            Self::Integer => "integer",
            Self::Boolean => "boolean",
            Self::Strings | Self::Objects(_) => "array",
            Self::StringMap => "object",
        }
    }
}
