//! Finds the matrix that a command names: a file, or one that is built in.

use std::path::Path;

use anyhow::{Context, Result, bail};
use xptibench_workloads::Size;

use crate::plan::{Matrix, ready, suggest};

pub struct Named {
    /// Without folder or ending.
    pub name: String,
    pub text: String,
    pub matrix: Matrix,
}

pub fn load(given: &Path, lab: bool) -> Result<Named> {
    let (shown, name) = (given.display(), given.to_string_lossy());
    let text = match ready::find(&name) {
        Some(text) if !given.is_file() => text.to_owned(),
        None if !given.exists() => {
            let names: Vec<&str> = ready::MATRICES.iter().map(|&(name, _)| name).collect();
            bail!(
                "{shown} is neither a file nor a ready matrix; {}",
                suggest(&name, &names)
            )
        }
        _ => crate::sys::text::read_settings(given)?,
    };
    let base = std::path::absolute(given)?.with_file_name("");
    let size = if lab { Size::Lab } else { Size::Full };
    Ok(Named {
        name: given
            .file_stem()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned(),
        matrix: Matrix::read(&text, &base, size).with_context(|| shown.to_string())?,
        text,
    })
}
