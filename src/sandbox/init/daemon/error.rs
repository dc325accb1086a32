//! Why a call failed, in the terms from which the SDKs choose their exceptions.

use std::io;

use http::StatusCode;
use serde_json::{Value, json};

use crate::sandbox::posix::session_files::SessionPath;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Code {
    InvalidArgument,
    NotFound,
    AlreadyExists,
    PermissionDenied,
    FailedPrecondition,
    TooMany,
    NoSpace,
    DeadlineExceeded,
    Unimplemented,
    Internal,
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub(super) struct ApiError {
    pub(super) code: Code,
    message: String,
}

impl ApiError {
    pub(super) fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    pub(super) fn invalid(message: impl Into<String>) -> Self {
        Self::new(Code::InvalidArgument, message)
    }

    /// For `map_err`. `action` completes "can't ...".
    pub(super) fn at(action: &str, path: &SessionPath) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::of(format_args!("{action} {}", path.0.display()), &cause)
    }

    pub(super) fn of(action: impl std::fmt::Display, cause: &io::Error) -> Self {
        use io::ErrorKind as Kind;
        let code = match cause.kind() {
            Kind::NotFound => Code::NotFound,
            Kind::PermissionDenied | Kind::ReadOnlyFilesystem => Code::PermissionDenied,
            Kind::StorageFull | Kind::QuotaExceeded | Kind::FileTooLarge => Code::NoSpace,
            // `AlreadyExists` is the SDKs' sign that a folder is there, so no other obstacle gets it.
            Kind::AlreadyExists
            | Kind::InvalidInput
            | Kind::InvalidData
            | Kind::UnexpectedEof
            | Kind::InvalidFilename
            | Kind::IsADirectory
            | Kind::NotADirectory
            | Kind::DirectoryNotEmpty => Code::InvalidArgument,
            _ => Code::Internal,
        };
        Self::new(code, format!("can't {action}: {cause}"))
    }

    /// The HTTP status, and Connect's name.
    fn spelling(&self) -> (StatusCode, &'static str) {
        match self.code {
            Code::InvalidArgument => (StatusCode::BAD_REQUEST, "invalid_argument"),
            Code::NotFound => (StatusCode::NOT_FOUND, "not_found"),
            Code::AlreadyExists => (StatusCode::CONFLICT, "already_exists"),
            Code::PermissionDenied => (StatusCode::FORBIDDEN, "permission_denied"),
            Code::FailedPrecondition => (StatusCode::BAD_REQUEST, "failed_precondition"),
            Code::TooMany => (StatusCode::TOO_MANY_REQUESTS, "resource_exhausted"),
            // The SDKs take `resource_exhausted` for a rate limit, and advise trying again.
            Code::NoSpace => (StatusCode::INSUFFICIENT_STORAGE, "failed_precondition"),
            Code::DeadlineExceeded => (StatusCode::GATEWAY_TIMEOUT, "deadline_exceeded"),
            Code::Unimplemented => (StatusCode::NOT_IMPLEMENTED, "unimplemented"),
            Code::Internal => (StatusCode::INTERNAL_SERVER_ERROR, "internal"),
        }
    }

    pub(super) fn status(&self) -> StatusCode {
        self.spelling().0
    }

    pub(super) fn to_json(&self) -> Value {
        json!({ "code": self.spelling().1, "message": self.message })
    }
}
