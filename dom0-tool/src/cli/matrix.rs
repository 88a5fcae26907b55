//! Finds the matrix that a command names: a file, or one that is built in.

use std::path::Path;

use anyhow::{Context, Result, bail};
use xptibench_workloads::Size;

use crate::matrix::{Matrix, ready, suggest};
use crate::plan::Draft;

/// `boots` takes the place of the matrix's own number.
pub fn load(given: &Path, lab: bool, boots: Option<u32>) -> Result<Draft> {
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
    Matrix::read(&text, &base, size)
        .and_then(|matrix| match boots {
            Some(boots) => matrix.with_boots(boots),
            None => Ok(matrix),
        })
        .and_then(Draft::resolve)
        .with_context(|| shown.to_string())
}
