//! The parts of the OpenAPI document that no single route declares.

use utoipa::{
    OpenApi,
    openapi::{
        self, RefOr, Server,
        path::Operation,
        security::{Http, HttpAuthScheme, SecurityScheme},
    },
};

#[derive(OpenApi)]
#[openapi(
    info(title = "Lamella", description = "Cells, artefacts and tissue from whole-slide images. For research, not diagnosis."),
    components(schemas(super::problem::Problem, crate::results::Export, crate::results::Layer)),
    security((), ("token" = [])),
)]
struct Api;

pub fn create_document() -> openapi::OpenApi {
    Api::openapi()
}

pub fn complete_document(document: &mut openapi::OpenApi) {
    // Relative to the document, so that it holds under a proxy's path prefix.
    document.servers = Some(vec![Server::new(".")]);
    if let Some(components) = &mut document.components {
        components
            .add_security_scheme("token", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
    }
    for (path, item) in &mut document.paths.paths {
        for (is_write, operation) in [
            (false, &mut item.get),
            (true, &mut item.post),
            (true, &mut item.put),
            (true, &mut item.patch),
            (true, &mut item.delete),
        ] {
            operation
                .iter_mut()
                .for_each(|operation| list_error_statuses(path, is_write, operation));
        }
    }
}

/// Replaces the response `4XX` with the statuses that the operation can return.
fn list_error_statuses(path: &str, is_write: bool, operation: &mut Operation) {
    let Some(RefOr::T(template)) = operation.responses.responses.remove("4XX") else { return };
    let has_body = operation.request_body.is_some();
    let has_input = has_body || operation.parameters.iter().flatten().next().is_some();
    let is_nested = path.contains("}/");
    let statuses = [
        (400, has_input, "A parameter is invalid, or the body cannot be parsed"),
        (401, operation.security.is_none(), "The token is missing or wrong"),
        (
            403,
            true,
            "The host, the origin, the slide's path or a read-only token does not allow this",
        ),
        (404, has_input, "The job, batch, slide or file does not exist"),
        (409, is_nested, "The current status does not allow this"),
        (413, has_body, "The body is over the size limit"),
        (422, has_input, "The slide, a region or an option cannot be used"),
        (
            429,
            has_body || path.ends_with("/retry"),
            "The queue or the server is full; see `Retry-After`",
        ),
        (507, is_write && has_input, "The disk is full"),
    ];
    for (status, _, description) in statuses.into_iter().filter(|(_, applies, _)| *applies) {
        let mut response = template.clone();
        response.description = description.to_owned();
        operation.responses.responses.entry(status.to_string()).or_insert(response.into());
    }
}
