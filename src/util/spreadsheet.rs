//! Text that is safe to open in a spreadsheet.

use std::borrow::Cow;

/// Prefixes `'` to text that a spreadsheet would evaluate as a formula.
pub fn escape_csv_formula(text: &str) -> Cow<'_, str> {
    match text.trim_start().starts_with(['=', '+', '-', '@']) || text.starts_with(['\t', '\r']) {
        true => format!("'{text}").into(),
        false => text.into(),
    }
}
