//! The checkpoint tools, and `delete_path`, which saves what it deletes.

use std::path::PathBuf;
use std::sync::Arc;

use cap_std::fs::Dir;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;

use super::arguments::NoArguments;
use super::call::{Call, Work};
use super::reply::{Failure, Outcome, Reply};
use super::tool::{Effect, Spec, Tool};
use super::turns::Turns;
use crate::audit::Log;
use crate::checkpoint::{CheckpointError, Checkpoints, Number, Observer, Report};
use crate::files::{Deletion, FileError, Progress, shown};
use crate::git::layout::DOT_GIT;
use crate::policy::Policy;
use crate::root::Root;

const CREATE: Spec = Spec {
    name: "create_checkpoint",
    title: "Create checkpoint",
    description: "Save the state of all files, git-ignored ones too, to compare with or go back to. Cheap: take one before risky work.",
    effect: Effect::Adds { idempotent: false },
};

const LIST: Spec = Spec {
    name: "list_checkpoints",
    title: "List checkpoints",
    description: "List checkpoints, newest first.",
    effect: Effect::Reads,
};

const DIFF: Spec = Spec {
    name: "diff_checkpoint",
    title: "Diff checkpoint",
    description: "Show what was added, changed and removed since a checkpoint, with a unified diff.",
    effect: Effect::Reads,
};

const RESTORE: Spec = Spec {
    name: "restore_checkpoint",
    title: "Restore checkpoint",
    description: "Put files back as they were at a checkpoint, and remove newer ones. Gives a checkpoint that undoes this. An existing .git is rewound only if paths names it.",
    effect: Effect::Destroys { idempotent: true },
};

const DELETE: Spec = Spec {
    name: "delete_path",
    title: "Delete path",
    description: "Delete a file, link or folder, after saving it in a checkpoint.",
    effect: Effect::Destroys { idempotent: false },
};

const FOR_GOOD: &str = "This can't be undone.";

/// A provider's way to its checkpoints.
pub(super) struct Undo {
    checkpoints: Checkpoints,
    root: Arc<Root>,
    audit: Log,
    before_exec: bool,
    turns: Arc<Turns>,
}

pub(super) fn tools(undo: &Arc<Undo>) -> Vec<Tool> {
    let mut tools = vec![
        Tool::new(&CREATE, undo, create),
        Tool::new(&LIST, undo, list),
        Tool::new(&DIFF, undo, diff),
    ];
    if !undo.root.is_read_only() {
        tools.extend([Tool::new(&RESTORE, undo, restore), Tool::new(&DELETE, undo, delete)]);
    }
    tools
}

impl Undo {
    /// `folder` is the provider's own folder of the state.
    pub(super) fn new(
        root: Arc<Root>,
        folder: Dir,
        policy: &Policy,
        turns: Arc<Turns>,
        audit: Log,
    ) -> Self {
        Self {
            checkpoints: Checkpoints::new(Arc::clone(&root), folder, policy),
            root,
            audit,
            before_exec: policy.checkpoints.before_exec,
            turns,
        }
    }

    /// The checkpoint that `checkpoints.before_exec` asks for, if it does. On failure, the command
    /// must not run.
    pub(super) async fn before_exec(
        self: &Arc<Self>,
        call: &Call,
    ) -> Result<Option<Number>, Failure> {
        if !self.before_exec {
            return Ok(None);
        }
        let checkpoint = self.run(call, |undo, work| {
            undo.checkpoints.before_command(work).map_err(|cause| {
                Failure::new(format!("The command was not run, for lack of a checkpoint (checkpoints.before_exec). {cause}"))
            })
        });
        checkpoint.await.map(Some)
    }

    async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        call: &Call,
        operation: impl FnOnce(&Self, &Work) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let turn = call.cancellation().run_until_cancelled(self.turns.for_roots());
        let _turn = turn.await.ok_or(CheckpointError::Cancelled)?;
        let undo = Arc::clone(self);
        call.blocking(move |work| operation(&undo, work)).await
    }

    fn refused(&self, error: impl Into<FileError>) -> Failure {
        let error = error.into();
        error.record(&self.audit);
        error.into()
    }

    fn failed(&self, error: CheckpointError) -> Failure {
        match error {
            CheckpointError::Path(error) => self.refused(error),
            error => error.into(),
        }
    }
}

impl Observer for Work {
    fn is_cancelled(&self) -> bool {
        self.is_cancelled()
    }

    fn advance(&self, files: u64) {
        self.advance(files);
    }
}

impl From<Report> for Reply {
    fn from(Report { summary, patch, data }: Report) -> Self {
        Self::structured([summary, patch].join("\n").trim_end_matches('\n'), data)
    }
}

#[derive(Deserialize, JsonSchema)]
struct Label {
    label: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
struct Target {
    /// Its id or label
    checkpoint: String,
    /// Only these files or folders
    paths: Option<Vec<PathBuf>>,
}

impl Target {
    /// A list that came out empty by mistake must not restore everything.
    fn paths(&self) -> Result<&[PathBuf], Failure> {
        match self.paths.as_deref() {
            Some([]) => Err(Failure::new("`paths` is empty. Leave it out to mean everything")),
            paths => Ok(paths.unwrap_or_default()),
        }
    }
}

#[derive(Deserialize, JsonSchema)]
struct Delete {
    path: PathBuf,
    /// Needed for a folder that isn't empty
    #[serde(default)]
    recursive: bool,
    /// Don't save it first
    #[serde(default)]
    permanent: bool,
}

async fn create(undo: Arc<Undo>, call: Call, Label { label }: Label) -> Outcome {
    let created = undo.run(&call, |undo, work| Ok(undo.checkpoints.create(label, work)?)).await?;
    Ok(Report::created(&created, call.reply_limit()).into())
}

async fn list(undo: Arc<Undo>, call: Call, _: NoArguments) -> Outcome {
    Ok(Report::listed(&undo.checkpoints.list()?, call.reply_limit()).into())
}

async fn diff(undo: Arc<Undo>, call: Call, target: Target) -> Outcome {
    let room = call.reply_limit();
    let diff = undo.run(&call, move |undo, work| {
        let paths = target.paths.unwrap_or_default();
        undo.checkpoints.diff(&target.checkpoint, &paths, room, work).map_err(|it| undo.failed(it))
    });
    Ok(Report::diff(diff.await?, room).into())
}

async fn restore(undo: Arc<Undo>, call: Call, target: Target) -> Outcome {
    let restored = undo.run(&call, move |undo, work| {
        let restored = undo.checkpoints.restore(&target.checkpoint, target.paths()?, work);
        let restored = restored.map_err(|it| undo.failed(it))?;
        restored.record(&undo.audit);
        Ok(restored)
    });
    Ok(Report::restored(&restored.await?, call.reply_limit()).into())
}

async fn delete(
    undo: Arc<Undo>,
    call: Call,
    Delete { path, recursive, permanent }: Delete,
) -> Outcome {
    let room = call.reply_limit();
    let delete = move |undo: &Undo, work: &Work| {
        let go_on = |units| work.step(units);
        let progress = &Progress::new(&go_on);
        let deletion = Deletion::prepare(&undo.root, &path, recursive, progress)
            .map_err(|it| undo.refused(it))?;
        let short = undo.root.shorten(deletion.path());
        let mut data = json!({ "path": short.to_string_lossy(), "permanent": permanent });
        let way_back = if permanent {
            deletion.run(&undo.root, progress).map_err(|error| {
                error.record(&undo.audit);
                Failure::new(format!("{error}. Some of it may have been deleted. {FOR_GOOD}"))
            })?;
            FOR_GOOD.to_owned()
        } else {
            let deleted = undo.checkpoints.delete(deletion.path(), recursive, work).map_err(|cause| {
                Failure::new(format!("Nothing was deleted. {cause}. With `permanent`, it is deleted without being saved"))
            })?;
            let mut arguments = json!({ "checkpoint": deleted.checkpoint.to_string() });
            if short.iter().any(|name| name == DOT_GIT) {
                arguments["paths"] = json!([short.to_string_lossy()]);
            }
            data["checkpoint"] = deleted.checkpoint.to_string().into();
            let way_back = format!("To bring it back, call restore_checkpoint with {arguments}.");
            if let Some((path, cause)) = deleted.failure {
                return Err(Failure::new(format!(
                    "{cause}: {}. Some of it may have been deleted. {way_back}",
                    shown(&path)
                )));
            } else if deleted.removed == 0 {
                let text =
                    format!("Nothing was deleted: another program is changing {}.\n", shown(short));
                let report = Report::partly_deleted(text, data, &deleted.kept, room);
                return Err(Failure::new(report.summary.trim_end().to_owned()));
            } else if deleted.kept.count > 0 {
                let text = format!(
                    "Deleted only a part of {}, as another program is changing it. {way_back}\n",
                    shown(short)
                );
                let mut report = Report::partly_deleted(text, data, &deleted.kept, room);
                report.data["content"] = report.summary.trim_end().into();
                return Ok(report.into());
            }
            way_back
        };
        let text = format!("Deleted {}. {way_back}", shown(short));
        data["content"] = text.as_str().into();
        Ok(Reply::structured(text, data))
    };
    undo.run(&call, delete).await
}
