//! The file tools: arguments in, one operation of [`Files`], a reply out.

#[cfg(feature = "fuzzing")]
pub(super) mod direct;
mod protected;
mod reading;
mod runner;
mod specs;
mod writing;

use std::sync::Arc;

use self::runner::FileRunner;
use super::path_locks::PathLocks;
use super::tool::Tool;
use crate::audit::Log;
use crate::files::Files;

pub(super) fn tools(files: Files, locks: Arc<PathLocks>, audit: Log) -> Vec<Tool> {
    let writable = !files.root().is_read_only();
    let runner = &Arc::new(FileRunner::new(files, locks, audit));
    let mut tools = vec![
        Tool::new(&specs::READ_TEXT_FILE, runner, reading::text),
        Tool::new(&specs::READ_FILE, runner, reading::text),
        Tool::new(&specs::READ_MEDIA_FILE, runner, reading::media),
        Tool::new(&specs::READ_MULTIPLE_FILES, runner, reading::many),
        Tool::new(&specs::LIST_DIRECTORY, runner, reading::list),
        Tool::new(&specs::LIST_DIRECTORY_WITH_SIZES, runner, reading::list_with_sizes),
        Tool::new(&specs::DIRECTORY_TREE, runner, reading::tree),
        Tool::new(&specs::SEARCH_FILES, runner, reading::search_names),
        Tool::new(&specs::SEARCH_TEXT, runner, reading::search_text),
        Tool::new(&specs::GET_FILE_INFO, runner, reading::info),
        Tool::new(&specs::LIST_ALLOWED_DIRECTORIES, runner, reading::allowed_directories),
    ];
    if writable {
        tools.extend([
            Tool::new(&specs::WRITE_FILE, runner, writing::write),
            Tool::new(&specs::APPEND_FILE, runner, writing::append),
            Tool::new(&specs::EDIT_FILE, runner, writing::edit),
            Tool::new(&specs::CREATE_DIRECTORY, runner, writing::create_directory),
            Tool::new(&specs::MOVE_FILE, runner, writing::rename),
            Tool::new(&specs::COPY_FILE, runner, writing::copy),
        ]);
    }
    tools
}
