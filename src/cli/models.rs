//! `lamella models`.

use std::{
    fs::File,
    io::Write,
    path::{Path, PathBuf},
};

use crate::{
    error::{Error, Result},
    geometry::Mpp,
    model::{Draft, Engine, EngineSettings, draft_card},
};

#[derive(clap::Args)]
pub struct Models {
    /// Print a card for this ONNX file, to check and save beside it as NAME.toml
    #[arg(long, value_name = "FILE", requires = "mpp")]
    draft: Option<PathBuf>,

    /// The microns per pixel at which the drafted model was trained
    #[arg(long, requires = "draft")]
    mpp: Option<f64>,

    /// A slide or image whose central tile the drafted model is run on [default: the sample slide]
    #[arg(long, value_name = "SLIDE", requires = "draft")]
    sample: Option<PathBuf>,

    /// Write the drafted card beside the ONNX file, instead of printing it
    #[arg(long, requires = "draft")]
    save: bool,

    #[command(flatten)]
    engine: EngineSettings,
}

impl Models {
    pub fn run(self) -> Result<()> {
        let Some((path, mpp)) = self.draft.zip(self.mpp) else { return list_models(&self.engine) };
        let Draft { text, assumptions } = draft_card(&path, Mpp(mpp), self.sample.as_deref())?;
        assumptions.iter().for_each(|assumption| eprintln!("check: {assumption}"));
        match self.save {
            true => save_card(&path.with_extension("toml"), &text)?,
            false => print!("{text}"),
        }
        Ok(())
    }
}

/// Never replaces a card, which may have been edited.
fn save_card(path: &Path, text: &str) -> Result<()> {
    File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes())).map_err(
        |error| Error::invalid(format!("{} cannot be written: {error}", path.display())),
    )?;
    println!("wrote {}", path.display());
    Ok(())
}

/// Prints each model that loads, and then fails with the errors of the others.
fn list_models(settings: &EngineSettings) -> Result<()> {
    let (engine, mut messages) = (Engine::start(settings)?, Vec::new());
    for name in engine.catalog.list_names()? {
        let network =
            match engine.catalog.card(&name).and_then(|card| engine.load_network(&name, card.task))
            {
                Ok(network) => network,
                Err(error) => {
                    messages.push(error.to_string());
                    continue;
                }
            };
        let card = network.card();
        let class_names: Vec<_> = card.classes.iter().map(|class| class.name.as_str()).collect();
        println!("{name}: a {} at {} µm/px", card.task.get_noun(), card.mpp.0);
        println!("  {}", card.description);
        println!("  classes: {}", class_names.join(", "));
        println!("  sha256:  {}", network.file.sha256);
        println!("  licence: {}", card.training.licence);
        card.training.data.iter().for_each(|data| println!("  data:    {data}"));
    }
    if messages.is_empty() { Ok(()) } else { Err(Error::invalid(messages.join("\n"))) }
}
