//! What clients are told of the file tools. A model reads all of it in every conversation.

use super::super::tool::{Effect, Spec};

pub(super) const READ_TEXT_FILE: Spec = Spec {
    name: "read_text_file",
    title: "Read a text file",
    description: "Read a text file, or some of its lines.",
    effect: Effect::Reads,
};

pub(super) const READ_FILE: Spec = Spec {
    name: "read_file",
    title: "Read a file (old name)",
    description: "The old name of read_text_file.",
    ..READ_TEXT_FILE
};

pub(super) const READ_MEDIA_FILE: Spec = Spec {
    name: "read_media_file",
    title: "Read a media or binary file",
    description: "View a PNG, JPEG, GIF or WebP image or an audio file. Any other file comes \
                  as base64, a large one in pieces.",
    effect: Effect::Reads,
};

pub(super) const READ_MULTIPLE_FILES: Spec = Spec {
    name: "read_multiple_files",
    title: "Read several files",
    description: "Read several text files at once. One failure doesn't stop the rest.",
    effect: Effect::Reads,
};

pub(super) const LIST_DIRECTORY: Spec = Spec {
    name: "list_directory",
    title: "List a directory",
    description: "List a directory's entries as [FILE] and [DIR] lines.",
    effect: Effect::Reads,
};

pub(super) const LIST_DIRECTORY_WITH_SIZES: Spec = Spec {
    name: "list_directory_with_sizes",
    title: "List a directory with sizes",
    description: "List a directory's entries with their sizes and totals.",
    effect: Effect::Reads,
};

pub(super) const DIRECTORY_TREE: Spec = Spec {
    name: "directory_tree",
    title: "Show a directory tree",
    description: "Everything below a directory, as JSON: [{name, type, children}].",
    effect: Effect::Reads,
};

pub(super) const SEARCH_FILES: Spec = Spec {
    name: "search_files",
    title: "Find files by name",
    description: "Find files and directories by a glob on their path below `path`. \
                  *.rs matches at the top only, **/*.rs at any depth.",
    effect: Effect::Reads,
};

pub(super) const SEARCH_TEXT: Spec = Spec {
    name: "search_text",
    title: "Search file contents",
    description: "Search contents as ripgrep does, giving path:line:text. \
                  Skips binary files, .git and what git ignores.",
    effect: Effect::Reads,
};

pub(super) const GET_FILE_INFO: Spec = Spec {
    name: "get_file_info",
    title: "Get file information",
    description: "The size, times, type and permissions of a file or directory.",
    effect: Effect::Reads,
};

pub(super) const LIST_ALLOWED_DIRECTORIES: Spec = Spec {
    name: "list_allowed_directories",
    title: "List the allowed directories",
    description: "The directories that you can work in. Relative paths start at the first.",
    effect: Effect::Reads,
};

pub(super) const WRITE_FILE: Spec = Spec {
    name: "write_file",
    title: "Write a file",
    description: "Create a file, or replace its contents atomically.",
    effect: Effect::Destroys { idempotent: true },
};

pub(super) const APPEND_FILE: Spec = Spec {
    name: "append_file",
    title: "Append to a file",
    description: "Add to the end of a file, or create it. Sends a large file in pieces.",
    effect: Effect::Adds { idempotent: false },
};

pub(super) const EDIT_FILE: Spec = Spec {
    name: "edit_file",
    title: "Edit a file",
    description: "Replace text in a file, and get the diff. Edits apply in order, all or none. \
                  Each oldText must match exactly once, unless replaceAll. Line endings are kept.",
    effect: Effect::Destroys { idempotent: false },
};

pub(super) const CREATE_DIRECTORY: Spec = Spec {
    name: "create_directory",
    title: "Create a directory",
    description: "Create a directory and its parents, unless it exists.",
    effect: Effect::Adds { idempotent: true },
};

pub(super) const MOVE_FILE: Spec = Spec {
    name: "move_file",
    title: "Move or rename",
    description: "Move or rename a file, link or directory. Fails if the destination exists.",
    effect: Effect::Destroys { idempotent: false },
};

pub(super) const COPY_FILE: Spec = Spec {
    name: "copy_file",
    title: "Copy a file",
    description: "Copy one file. Fails if the destination exists.",
    effect: Effect::Adds { idempotent: false },
};
