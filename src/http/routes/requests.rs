//! The bodies that submit a job or a batch.
//!
//! They are parsed from a `Value`, because serde cannot both flatten the options and reject unknown ones.

use serde_json::{Map, Value, json};
use utoipa::{
    PartialSchema, ToSchema,
    openapi::{ArrayBuilder, ObjectBuilder, RefOr, Schema, Type},
};

use crate::{
    analysis::Options,
    batch::{parse_json_rows, parse_manifest},
    error::{Error, Result},
    jobs::{BatchRow, MAX_BATCH_ROWS},
};

pub struct JobRequest {
    pub slide: String,
    pub options: Options,
    pub webhook: Option<String>,
}

impl JobRequest {
    pub fn from_json(document: Value) -> Result<Self> {
        match split_field(document, "slide") {
            Some((Value::String(slide), fields)) => {
                let (options, webhook) = parse_common_fields(fields)?;
                Ok(Self { slide, options, webhook })
            }
            _ => Err(Error::invalid(
                "the body must be a JSON object whose `slide` is the slide's path",
            )),
        }
    }
}

pub struct BatchRequest {
    pub rows: Vec<BatchRow>,
    pub options: Options,
    pub webhook: Option<String>,
}

impl BatchRequest {
    pub fn from_json(document: Value) -> Result<Self> {
        let (rows, fields) = match split_field(document, "slides") {
            Some((Value::Array(slides), fields)) => (parse_json_rows(slides)?, fields),
            Some((Value::String(sheet), fields)) => (parse_manifest(&sheet)?, fields),
            _ => {
                return Err(Error::invalid(
                    "the body must be a JSON object whose `slides` is an array of rows, or the text of a sample sheet",
                ));
            }
        };
        let (options, webhook) = parse_common_fields(fields)?;
        Ok(Self { rows, options, webhook })
    }
}

fn split_field(document: Value, name: &str) -> Option<(Value, Map<String, Value>)> {
    let Value::Object(mut fields) = document else { return None };
    Some((fields.remove(name)?, fields))
}

fn parse_common_fields(mut fields: Map<String, Value>) -> Result<(Options, Option<String>)> {
    let webhook = serde_json::from_value(fields.remove("webhook").unwrap_or_default())
        .map_err(|error| Error::invalid(format!("`webhook`: {error}")))?;
    Ok((Options::from_request(fields).map_err(Error::invalid)?, webhook))
}

fn create_text_schema(description: &str) -> ObjectBuilder {
    ObjectBuilder::new().schema_type(Type::String).description(Some(description))
}

/// The options' schema, with `webhook` and one required field.
fn create_request_schema(name: &str, field_schema: RefOr<Schema>, example: Value) -> RefOr<Schema> {
    let mut schema = Options::schema();
    if let RefOr::T(Schema::Object(object)) = &mut schema {
        let webhook = create_text_schema(
            "A URL under one of the server's `--webhook-prefix`, notified at the end",
        );
        let webhook = webhook.schema_type(
            [Type::String, Type::Null].into_iter().collect::<utoipa::openapi::schema::SchemaType>(),
        );
        object.properties.insert(name.to_owned(), field_schema);
        object.properties.insert("webhook".to_owned(), webhook.into());
        object.required.push(name.to_owned());
        object.examples = vec![example];
    }
    schema
}

impl PartialSchema for JobRequest {
    fn schema() -> RefOr<Schema> {
        let slide = create_text_schema("Absolute, or relative to a slide root").min_length(Some(1));
        create_request_schema("slide", slide.into(), json!({"slide": "sample.svs"}))
    }
}

impl ToSchema for JobRequest {}

impl PartialSchema for BatchRequest {
    fn schema() -> RefOr<Schema> {
        let row = ObjectBuilder::new()
            .description(Some("`slide`, `sample_id`, any option, and columns of your own, which are copied to the tables"))
            .property("slide", create_text_schema("Absolute, or relative to a slide root"))
            .required("slide");
        let rows =
            ArrayBuilder::new().items(row).min_items(Some(1)).max_items(Some(MAX_BATCH_ROWS));
        let slides = utoipa::openapi::OneOfBuilder::new()
            .item(rows)
            .item(create_text_schema("A sample sheet, as CSV text"));
        let example =
            json!({"slides": [{"slide": "sample.svs", "sample_id": "S1", "group": "control"}]});
        create_request_schema("slides", slides.into(), example)
    }
}

impl ToSchema for BatchRequest {}
