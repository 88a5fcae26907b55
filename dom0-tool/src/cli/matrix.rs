//! Finds the matrix that a command names: a file, or one that is built in.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use xptibench_workloads::Size;

use crate::matrix::{Matrix, MatrixError, presets, suggest};
use crate::plan::ResolvedMatrix;

/// Its text, and the folder that its paths start at.
fn find(given: &Path) -> Result<(String, PathBuf)> {
    let (shown, name) = (given.display(), given.to_string_lossy());
    let text = match presets::find(&name) {
        Some(text) if !given.is_file() => text.to_owned(),
        None if !given.exists() => {
            let names: Vec<&str> = presets::MATRICES.iter().map(|&(name, _)| name).collect();
            bail!(
                "{shown} is neither a file nor a ready matrix; {}",
                suggest(&name, &names)
            )
        }
        _ => crate::sys::text::read_settings(given)?,
    };
    Ok((text, std::path::absolute(given)?.with_file_name("")))
}

/// With nothing given it is that ready matrix, whatever files there are.
pub fn find_or_preset(given: Option<&Path>, name: &str) -> Result<(String, PathBuf)> {
    match given {
        Some(given) => find(given),
        None => Ok((
            presets::find(name).context("it is not built in")?.into(),
            PathBuf::new(),
        )),
    }
}

/// `boots` takes the place of the matrix's own number. A variant's `rev` is not built.
pub fn load(given: &Path, lab: bool, boots: Option<u32>) -> Result<ResolvedMatrix> {
    load_with(given, lab, |matrix| match boots {
        Some(boots) => matrix.with_boots(boots),
        None => Ok(matrix),
    })
}

pub fn load_with(
    given: &Path,
    lab: bool,
    change: impl FnOnce(Matrix) -> Result<Matrix, MatrixError>,
) -> Result<ResolvedMatrix> {
    let (text, base) = find(given)?;
    let size = if lab { Size::Lab } else { Size::Full };
    Matrix::read(&text, &base, size)
        .and_then(change)
        .and_then(ResolvedMatrix::resolve)
        .with_context(|| given.display().to_string())
}
