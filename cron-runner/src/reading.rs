//! Reading the jobs file again when it changes.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::time::sleep;

use crate::{Job, Jobs, JobsError};

const LOOK_AT_FILE_EVERY: Duration = Duration::from_secs(1);
/// A file that is being written is read again after this, before it is believed.
const FILE_SETTLES_IN: Duration = Duration::from_millis(200);

/// A good jobs file.
pub(crate) struct Reading {
    pub text: String,
    pub jobs: Vec<Arc<Job>>,
    pub time: SystemTime,
}

impl Reading {
    pub fn of(text: String, path: &Path) -> Result<Self, JobsError> {
        let jobs = Jobs::parse(&text, path)?.0.into_iter().map(Arc::new).collect();
        Ok(Self { text, jobs, time: SystemTime::now() })
    }
}

/// Waits for the file to change into another good one.
pub(crate) async fn next_reading(path: &Path, in_force: &str) -> Reading {
    let read = || Jobs::read(path).map_err(|error| error.to_string());
    let mut seen = Ok(in_force.to_owned());
    loop {
        sleep(LOOK_AT_FILE_EVERY).await;
        let text = read();
        if text == seen {
            continue;
        }
        sleep(FILE_SETTLES_IN).await;
        if text != read() {
            continue;
        }
        seen = text.clone();
        match text.and_then(|text| Reading::of(text, path).map_err(|error| error.to_string())) {
            Ok(reading) => return reading,
            Err(error) => tracing::error!("keeping the last good jobs: {}", error.escape_debug()),
        }
    }
}
