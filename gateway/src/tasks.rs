use countersign_client::CancellationToken;

/// Spawns tasks that end when the gateway stops.
#[derive(Clone)]
pub struct Tasks {
    pub stopping: CancellationToken,
}

impl Tasks {
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.stopping.clone().run_until_cancelled_owned(work));
    }
}
