//! Standard output and standard error that may be closed at any time, as by `| head`.
//!
//! The standard library's macros panic then. These replace them in the whole crate, so that a
//! command still finishes its work.

use std::{
    io::{self, Write},
    sync::OnceLock,
};

macro_rules! println {
    ($($argument:tt)*) => {{
        let line = format!($($argument)*) + "\n";
        let _ = std::io::Write::write_all(&mut $crate::util::console::Stdout, line.as_bytes());
    }};
}

macro_rules! eprintln {
    ($($argument:tt)*) => {{
        let line = format!($($argument)*) + "\n";
        let _ = std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes());
    }};
}

static FIRST_ERROR: OnceLock<io::Error> = OnceLock::new();

/// Never fails. After an error it discards its input, and [`check_stdout`] reports the error.
pub struct Stdout;

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if FIRST_ERROR.get().is_none() {
            let _ = io::stdout().write_all(bytes).map_err(|error| FIRST_ERROR.set(error));
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        let _ = io::stdout().flush().map_err(|error| FIRST_ERROR.set(error));
        Ok(())
    }
}

/// Fails if output was lost for any reason but a reader that stopped reading.
pub fn check_stdout() -> io::Result<()> {
    Stdout.flush()?;
    match FIRST_ERROR.get().filter(|error| error.kind() != io::ErrorKind::BrokenPipe) {
        Some(error) => Err(io::Error::other(format!("standard output cannot be written: {error}"))),
        None => Ok(()),
    }
}
