//! The form in which `plan.json` stores a job.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Job, JobOrigin, Where, find};
use crate::user::UserWorkload;
use crate::workload::Settings;
use crate::{JobError, UserCommand, Value};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct StoredJob {
    workload: String,
    #[serde(default)]
    parameters: BTreeMap<String, Value>,
    #[serde(rename = "own", default, skip_serializing_if = "Option::is_none")]
    user: Option<UserCommand>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    files: Vec<PathBuf>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    perf: bool,
    #[serde(default, rename = "where")]
    domain: Where,
}

impl From<Job> for StoredJob {
    fn from(job: Job) -> Self {
        let workload = job.workload().to_owned();
        let (parameters, user, files) = match job.origin {
            JobOrigin::Tool(settings) => (settings.values, None, Vec::new()),
            JobOrigin::User(it) => (BTreeMap::new(), Some(it.user), it.files),
        };
        Self {
            workload,
            parameters,
            user,
            files,
            perf: job.perf,
            domain: job.domain,
        }
    }
}

/// A plan that was valid once must stay readable. This conversion therefore checks no limits, and
/// lets a user-defined workload keep a name that xptibench has since given to one of its workloads.
impl TryFrom<StoredJob> for Job {
    type Error = JobError;

    fn try_from(stored: StoredJob) -> Result<Self, JobError> {
        let origin = match stored.user {
            Some(user) => JobOrigin::User(Box::new(UserWorkload {
                name: stored.workload,
                user,
                files: stored.files,
            })),
            None => JobOrigin::Tool(Settings {
                workload: find(&stored.workload)?,
                values: stored.parameters,
            }),
        };
        Ok(Self {
            origin,
            perf: stored.perf,
            domain: stored.domain,
        })
    }
}
