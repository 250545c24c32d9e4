//! `lamella evaluate`.

use serde_json::Value;

use super::Progress;
use crate::{
    error::Error,
    evaluation::Evaluation,
    model::{Engine, EngineSettings},
};

#[derive(clap::Args)]
pub struct Evaluate {
    #[command(flatten)]
    evaluation: Evaluation,

    /// Print JSON, which adds a detector's scores at every threshold, or the scores of each image
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    engine: EngineSettings,
}

impl Evaluate {
    pub fn run(self) -> Result<(), Error> {
        let engine = Engine::start(&self.engine)?;
        let progress = Progress::new(self.evaluation.model.clone());
        let scores = self.evaluation.run(&engine, move |fraction| progress.set(fraction))?;
        match self.json {
            true => println!("{}", serde_json::to_string_pretty(&scores)?),
            false => print_scores("", &serde_json::to_value(&scores)?),
        }
        Ok(())
    }
}

fn print_scores(name: &str, value: &Value) {
    match value {
        Value::Object(fields) => fields
            .iter()
            .for_each(|(field, value)| print_scores(format!("{name} {field}").trim_start(), value)),
        Value::Number(number) if number.is_f64() => {
            println!("{name:48} {:.4}", number.as_f64().unwrap_or_default())
        }
        Value::Number(number) => println!("{name:48} {number}"),
        _ => {}
    }
}
