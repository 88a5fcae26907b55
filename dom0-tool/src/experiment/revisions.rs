//! Builds the commits that the variants of a matrix name with `rev`.

use anyhow::anyhow;
use itertools::Itertools;

use super::builder::CommitBuilder;
use super::outcome::Error;
use super::preflight::Preflight;
use crate::image;
use crate::matrix::Matrix;
use crate::plan::ResolvedMatrix;
use crate::source::{BuildError, Commit, Repository};

/// The commits that a matrix names, which have been looked up but not yet built.
pub struct Revisions {
    builder: CommitBuilder,
    /// Each commit, after the index of its variant in the matrix.
    commits: Vec<(usize, Commit)>,
}

impl Revisions {
    /// Returns `None` if no variant has a `rev`.
    pub fn of(matrix: &Matrix) -> Result<Option<Self>, Error> {
        let variants = matrix.variants.iter().enumerate();
        let revs = variants.filter_map(|(index, variant)| Some((index, variant.rev.as_ref()?)));
        let revs = revs.collect_vec();
        let Some(git) = matrix.source.git.as_ref().filter(|_| !revs.is_empty()) else {
            return Ok(None);
        };
        let error_at = |place, why| Error::Input(matrix.error(place, format!("{why:#}")).into());
        let cache = image::cache_folder().map_err(Error::Host)?;
        let repository =
            Repository::open(&git.path, &cache).map_err(|why| error_at(git.place, why))?;
        let commits = revs.into_iter().map(|(index, rev)| {
            let commit = repository.commit(&rev.name);
            Ok((index, commit.map_err(|why| error_at(rev.place, why))?))
        });
        Ok(Some(Self {
            commits: commits.collect::<Result<_, _>>()?,
            builder: CommitBuilder::new(repository, cache, matrix)?,
        }))
    }

    /// Returns a line for each variant, which says what commit it is built from.
    pub fn describe(&self, matrix: &Matrix) -> impl Iterator<Item = String> {
        self.commits.iter().map(|(index, commit)| {
            let name = &matrix.variants[*index].name;
            format!("{name} is built from {} {}", commit.short(), commit.subject)
        })
    }

    /// Builds the commits, and repeats the preflight with the builds in the matrix.
    pub fn build(mut self, mut preflight: Preflight) -> Result<Preflight, Error> {
        self.assign_builds(&mut preflight).map_err(Error::Host)?;
        let resolved = ResolvedMatrix::resolve(preflight.resolved.matrix);
        let resolved = resolved.map_err(|error| Error::Host(error.into()))?;
        Preflight::new(resolved, preflight.options)
    }

    fn assign_builds(&mut self, preflight: &mut Preflight) -> anyhow::Result<()> {
        let variants = &preflight.resolved.matrix.variants;
        let without_tools = (self.commits.iter())
            .filter_map(|(index, commit)| variants[*index].tools.is_none().then_some(commit));
        let builder = &mut self.builder;
        builder.choose_tools(&without_tools.collect_vec(), preflight)?;
        builder.check_firmware(&preflight.preview)?;
        for (index, commit) in &self.commits {
            let variant = &mut preflight.resolved.matrix.variants[*index];
            match builder.build(commit, builder.builds_tools && variant.tools.is_none()) {
                Ok(built) => builder.assign(variant, commit, &built),
                Err(BuildError::Machine(error)) => return Err(error),
                Err(BuildError::Broken(why)) => {
                    return Err(anyhow!("variant {} does not build:\n{why}", variant.name));
                }
            }
        }
        Ok(())
    }
}
