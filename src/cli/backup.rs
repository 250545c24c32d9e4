//! `lamella backup`.

use std::path::PathBuf;

use crate::{error::Result, jobs::back_up};

#[derive(clap::Args)]
pub struct Backup {
    /// The server's data directory; the server may be running
    #[arg(long, env = "LAMELLA_DATA", value_name = "DIR", default_value = "lamella-data")]
    data: PathBuf,

    /// A new directory for the copy. To restore, give it to `lamella serve` as --data
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

impl Backup {
    pub fn run(self) -> Result<()> {
        let result_count = back_up(&self.data, &self.out)?;
        println!("Copied the jobs and {result_count} results to {}", self.out.display());
        Ok(())
    }
}
