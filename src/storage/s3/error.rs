//! Converts the errors of `object_store` to messages that hold no credentials.

use std::{iter, path::Path};

use crate::error::{Error, ErrorKind};

pub(super) fn create_change_error(url: &Path) -> Error {
    Error::invalid(format!(
        "{} changed while it was being read; analyse it again once it is complete",
        url.display()
    ))
}

pub(super) fn convert_error(url: &Path, error: object_store::Error) -> Error {
    use object_store::Error::{
        InvalidPath, NotFound, PermissionDenied, Precondition, Unauthenticated,
    };
    let (kind, advice) = match error {
        Precondition { .. } => return create_change_error(url),
        NotFound { .. } => {
            return Error::new(ErrorKind::NotFound, format!("{} does not exist", url.display()));
        }
        PermissionDenied { .. } | Unauthenticated { .. } => {
            (ErrorKind::Forbidden, "check the credentials, which need GetObject and ListBucket")
        }
        InvalidPath { source } => {
            return Error::invalid(format!("{} has an unusable key: {source}", url.display()));
        }
        _ => (ErrorKind::Unavailable, "check the network, AWS_ENDPOINT_URL and AWS_REGION"),
    };
    let message = format!("S3 failed to read {} ({}); {advice}", url.display(), describe(&error));
    Error::new(kind, message)
}

/// The innermost cause, without the body of a response, which may repeat a key or a session token.
pub(super) fn describe(error: &(dyn std::error::Error + 'static)) -> String {
    let cause = iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error);
    let text = cause.to_string();
    let Some((_, response)) = text.split_once("status code: ") else {
        return text.split(['<', '{', '\n']).next().unwrap_or_default().to_owned();
    };
    let (status, body) = response.split_once(':').unwrap_or((response, ""));
    match body.split_once("<Code>").and_then(|(_, remainder)| remainder.split_once('<')) {
        Some((code, _)) => format!("{status}, {code}"),
        None => status.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn description_omits_the_body_of_a_response() {
        let error = std::io::Error::other(
            "Server returned non-2xx status code: 403 Forbidden: <Error><Code>SignatureDoesNotMatch</Code><CanonicalRequest>x-amz-security-token:secret",
        );
        assert_eq!(describe(&error), "403 Forbidden, SignatureDoesNotMatch");
    }
}
