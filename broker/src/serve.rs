//! Starts the parts, and stops them in order.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use countersign_connect::{NatsError, SecretFileError};
use futures_util::future::BoxFuture;
use tokio::task::{JoinHandle, JoinSet};
use tokio_util::sync::CancellationToken;

use crate::api::Api;
use crate::auth::issuers::{Issuer, IssuerError};
use crate::auth::sign_on::SingleSignOn;
use crate::auth::{Authenticator, declared};
use crate::bus::Publisher;
use crate::home::{Home, HomeError, has_diverged, has_lost_its_store, has_served};
use crate::keys::Keyring;
use crate::ledger::{self, BeginEpoch, Head, Op, Origin, RaiseVersion, RegisterKey};
use crate::limits::Budgets;
use crate::log::cluster::{ClusterError, Link, Membership};
use crate::log::{Log, LogError, keep_time};
use crate::policy_file::{ActivateError, PolicyFile, PolicyPath, Validated};
use crate::settings::Settings;
use crate::store::{Space, Store, StoreError};
use crate::telemetry::{self, StoreChecker};
use crate::transport::{Guard, Handler, ListenError, Listener, in_process};

#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error(transparent)]
    Home(#[from] HomeError),
    #[error(transparent)]
    Policy(#[from] ActivateError),
    #[error(transparent)]
    Listen(#[from] ListenError),
    #[error(transparent)]
    Nats(#[from] NatsError),
    #[error(transparent)]
    Log(#[from] LogError),
    #[error(transparent)]
    Issuer(#[from] IssuerError),
    #[error(transparent)]
    SecretFile(#[from] SecretFileError),
    #[error(
        "the token declared for `{0}` is on record with another name, role or site; mark it `revoked = true`, and declare a new one"
    )]
    TokenChanged(String),
    #[error(transparent)]
    Cluster(#[from] ClusterError),
    #[error(
        "the broker stopped, because the store {0} cannot be written: {1}. Nothing that was acknowledged is lost. If the disk is full, make room and start again"
    )]
    Halted(PathBuf, String),
}

impl ServeError {
    /// Whether the disk is to blame, and not the settings or the data.
    pub fn is_io(&self) -> bool {
        matches!(self, Self::Halted(..) | Self::Home(HomeError::DiskFull(_)))
    }
}

/// A broker that is listening, and answers once it is [run](Self::run). It needs a multi-threaded runtime.
pub struct Broker {
    listener: Listener,
    guard: Arc<Guard>,
    sign_on: Option<SingleSignOn>,
    stopping: CancellationToken,
    tasks: JoinSet<()>,
    writer: RunningWriter,
    _home: Home,
}

/// Stops the writer when dropped, or the runtime would wait for it for ever.
struct RunningWriter {
    log: Log,
    thread: JoinHandle<Result<(), ClusterError>>,
    store: PathBuf,
}

impl Broker {
    // Boxed, since an `async fn` is compiled with its caller, and the command line is built without optimisation.
    pub fn start(home: &Path, settings: Settings) -> BoxFuture<'_, Result<Self, ServeError>> {
        Box::pin(Self::open(home, settings))
    }

    async fn open(home: &Path, mut settings: Settings) -> Result<Self, ServeError> {
        let home = Home::lock(home)?;
        let listener = Listener::bind(&settings).await?;
        let (issuers, provider) = (Issuer::all(&settings).await?, SingleSignOn::provider(&settings)?);
        if has_diverged(home.folder()) {
            return Err(HomeError::Diverged(home.folder().to_owned()).into());
        }
        if has_lost_its_store(home.folder()) && !settings.cluster.enabled {
            return Err(HomeError::StoreMissing(home.folder().to_owned()).into());
        }
        let (store, keys) = home.open_store(&settings)?;
        // The blank store that takes a lost one's place is still there at the next start.
        let head = store.snapshot().and_then(|tables| Head::read(&tables)).map_err(ClusterError::from)?;
        match (head.epoch == 0 && has_served(home.folder()), settings.cluster.enabled) {
            (true, false) => return Err(HomeError::StoreMissing(home.folder().to_owned()).into()),
            (is_lost, _) => settings.cluster.may_found &= !is_lost,
        }
        // A lone broker tells of all that its start records, such as a jump of the clock.
        let start = (!settings.cluster.enabled).then(|| head.cursor());
        let (keys, store_path) = (Arc::new(keys), store.path().to_owned());
        let has_bus = !settings.nats.url.is_empty();
        let nats = if has_bus { Some(settings.nats.connect("countersign broker").await?) } else { None };
        let link = match (settings.cluster.enabled, &nats) {
            (false, _) => None,
            (true, nats) => Some(Link::new(nats.clone().ok_or(ClusterError::NoNats)?, &settings)),
        };

        let store = fit_store(store, link.as_ref(), &home, &keys, &settings).await?;
        home.note_clustered(link.is_some())?;
        let (log, writer) = Log::new(store, keys.clone(), &settings, link.as_ref())
            .map_err(|error| HomeError::Store(store_path.clone(), error))?;
        let thread = match link.clone() {
            Some(link) => tokio::spawn(link.run(writer)),
            None => tokio::task::spawn_blocking(|| Ok(writer.run_alone()?)),
        };
        let mut writer = RunningWriter { log: log.clone(), thread, store: store_path };

        let mut tasks = JoinSet::new();
        let prepared = async {
            register(&home, &log, &keys, &settings).await?;
            match link {
                Some(link) => {
                    tasks.spawn(link.clone().watch_space().await);
                    let (own_log, keys, scratch) = (log.clone(), keys.clone(), home.folder().join("data"));
                    tasks.spawn(log.clone().whenever_leader(move || {
                        link.clone().maintain(own_log.clone(), keys.clone(), scratch.clone())
                    }));
                    Ok(None)
                }
                None => {
                    let in_force = log.view()?.policy_text(&keys).map_err(ClusterError::from)?;
                    let path = PolicyPath::new(home.policy_file(&settings, in_force.as_deref())?.into());
                    tasks.spawn(PolicyFile::activate(path.clone(), log.clone(), keys.clone()).await?.follow());
                    Ok(Some(path))
                }
            }
        };
        let policy_path = match prepared.await {
            Ok(policy_path) => policy_path,
            Err(error) => return writer.stop().await.and(Err(error)),
        };

        let published = Arc::new(AtomicU64::new(if has_bus { 0 } else { u64::MAX }));
        if let Some(client) = nats {
            let publisher = Arc::new(Publisher::new(client, &settings, log.clone(), published.clone()));
            if settings.cluster.enabled {
                tasks.spawn(publisher.clone().watch_leader());
            }
            tasks.spawn(log.clone().whenever_leader(move || publisher.clone().run()));
        }
        let (own_log, retention, own_published) = (log.clone(), settings.retention, published.clone());
        tasks.spawn(log.clone().whenever_leader(move || keep_time(own_log.clone(), retention, own_published.clone())));
        tasks.spawn(telemetry::follow(log.clone(), start));
        let (budgets, checker) = (Budgets::new(&settings.limits, log.clone()), StoreChecker::new(log.clone()));
        tasks.spawn(checker.clone().keep_checking());
        tasks.spawn(keep_measuring(log.disk.clone()));
        telemetry::measure(&log, has_bus.then(|| published.clone()), budgets.clone(), checker.clone());

        for issuer in &issuers {
            tasks.spawn(issuer.clone().keep_fresh());
        }
        home.announce(listener.url(), &log.disk)?;
        let folder = home.folder().to_string_lossy().into_owned();
        if let Err(error) = log.current().await {
            return writer.stop().await.and(Err(error.into()));
        }
        let (authenticator, stopping) = (Authenticator::new(log.clone(), issuers), CancellationToken::new());
        let sign_on = provider.map(|provider| SingleSignOn::new(provider, log.clone(), &settings));
        let api = Arc::new(Api {
            budgets,
            checker,
            log,
            keys,
            settings,
            home: folder,
            policy_path,
            published,
            stopping: stopping.clone(),
        });
        Ok(Self { listener, guard: Guard::new(api, authenticator), sign_on, stopping, tasks, writer, _home: home })
    }

    /// Where a client on this machine reaches the broker.
    pub fn url(&self) -> &str {
        self.listener.url()
    }

    /// `None` without `[oidc]` in the settings.
    pub fn sign_on(&self) -> Option<SingleSignOn> {
        self.sign_on.clone()
    }

    /// For a client in this process.
    pub fn channel(&self) -> tonic::transport::Channel {
        in_process(Handler::new(&self.guard, axum::Router::new()))
    }

    /// Serves the API, and `pages` beside it, until `shutdown` or until the store fails.
    pub async fn run(mut self, pages: axum::Router, shutdown: impl Future<Output = ()>) -> Result<(), ServeError> {
        let stopping = self.stopping.clone();
        tracing::info!(url = self.url(), "serving");
        let serving = self.listener.spawn(Handler::new(&self.guard, pages), stopping.clone());
        let halted = tokio::select! {
            () = shutdown => None,
            ended = self.writer.ended() => Some(ended),
        };
        stopping.cancel();
        let _drained = serving.await;
        self.tasks.shutdown().await;
        match halted {
            Some(ended) => ended,
            None => self.writer.stop().await,
        }
    }
}

/// Makes a store ready for its log: a lone broker's gets its beginning, and a member's is joined to the cluster.
async fn fit_store(
    store: Store,
    link: Option<&Link>,
    home: &Home,
    keys: &Keyring,
    settings: &Settings,
) -> Result<Store, ServeError> {
    let state = store.snapshot().and_then(|tables| Ok((Head::read(&tables)?, Membership::read(&tables)?)));
    let (head, membership) = state.map_err(ClusterError::from)?;
    let mut beginning: Vec<Op> = vec![RegisterKey { key: keys.current_id() }.into()];
    beginning.extend((head.epoch == 0).then(|| BeginEpoch {}.into()));
    beginning.push(RaiseVersion { version: ledger::VERSION }.into());
    match (link, membership) {
        (None, Some(_)) => Err(ClusterError::NotAlone.into()),
        (None, None) => {
            crate::log::apply_directly(&store, beginning).map_err(|error| halted(store.path(), error))?;
            Ok(store)
        }
        (Some(link), _) => {
            if head.policy_generation == 0 {
                beginning.push(Validated::read(&home.policy_file(settings, None)?, keys)?.command.into());
            }
            Ok(link.join(store, keys, beginning, settings.limits.cache_bytes).await?)
        }
    }
}

/// Logs this broker's key and tokens before the first call.
async fn register(home: &Home, log: &Log, keys: &Keyring, settings: &Settings) -> Result<(), ServeError> {
    let tokens = home.own_tokens(settings)?;
    loop {
        let registering = async {
            log.current().await?;
            log.append(Origin::default(), RegisterKey { key: keys.current_id() }).await?;
            for token in &tokens {
                declared::declare(token, log).await?;
            }
            declared::register(&settings.tokens, log).await
        };
        match registering.await {
            Err(LogError::NotCurrent | LogError::NatsFull(_)) => {}
            registered => return registered?.map_or(Ok(()), |name| Err(ServeError::TokenChanged(name))),
        }
    }
}

/// Other programs fill and free the disk too, also while the broker writes nothing.
async fn keep_measuring(disk: Arc<Space>) {
    loop {
        tokio::time::sleep(Duration::from_millis(500)).await;
        tokio::task::block_in_place(|| disk.measure());
    }
}

fn halted(store: &Path, error: StoreError) -> ServeError {
    match error {
        StoreError::Database(cause) => ServeError::Halted(store.to_owned(), cause.to_string()),
        other => HomeError::Store(store.to_owned(), other).into(),
    }
}

impl RunningWriter {
    async fn ended(&mut self) -> Result<(), ServeError> {
        match (&mut self.thread).await {
            Err(panic) => Err(ServeError::Halted(self.store.clone(), panic.to_string())),
            Ok(Err(ClusterError::Store(error))) => Err(halted(&self.store, error)),
            Ok(ended) => Ok(ended?),
        }
    }

    async fn stop(&mut self) -> Result<(), ServeError> {
        self.log.stop();
        self.ended().await
    }
}

impl Drop for RunningWriter {
    fn drop(&mut self) {
        self.log.stop();
    }
}
