//! The home: its settings, key, permissions and policy.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use countersign_broker::maintenance::{self, MaintenanceError, Stopped};
use countersign_broker::{HomeError, Settings};
use countersign_client::Home;
use countersign_policy::Policy;

use super::Report;

/// What a broker in this home would start with.
pub struct Local {
    pub settings: Settings,
    pub key_file: PathBuf,
    pub key_id: Option<String>,
    /// `None` unless it is valid.
    pub policy: Option<String>,
}

/// `None` if the home is not a broker's, or its settings cannot be read.
pub fn check(home: &Home, report: &mut Report) -> Option<Local> {
    let folder = home.path();
    if !["data", "countersign.toml", "policy.toml"].iter().any(|name| folder.join(name).exists()) {
        report.skip("home", format_args!("{} holds no broker", folder.display()));
        check_permissions(folder, [], None, report);
        return None;
    }
    let settings = Settings::find(folder);
    let mut settings = settings
        .inspect_err(|error| report.fail("home", error, "correct the file; the broker cannot start with it"))
        .ok()?;
    settings.cluster.enabled |= maintenance::was_clustered(folder);
    settings.nats.url = std::env::var("COUNTERSIGN_NATS_URL").unwrap_or(settings.nats.url);
    let key_file = maintenance::key_file(folder, &settings);
    let key_id = maintenance::current_key(&key_file);
    let has_served = ["broker.url", "data/countersign.redb"].iter().any(|name| folder.join(name).exists());
    match &key_id {
        Ok(_) => check_store(folder, &settings, report),
        Err(_) if !key_file.exists() && !has_served => {
            report.skip("home", format_args!("no broker has run in {} yet", folder.display()));
        }
        Err(error) => report.fail("home", error, "put back your copy of the key file"),
    }
    let policy_file = settings.policy_file.clone().unwrap_or_else(|| folder.join("policy.toml"));
    let secrets = settings.tls.iter().map(|tls| tls.key_file.clone()).chain([key_file.clone()]);
    check_permissions(folder, secrets, Some(&policy_file), report);
    let policy = if settings.cluster.enabled {
        report.skip("policy", "a cluster's is checked by `countersign policy apply`");
        None
    } else if settings.policy_file.is_none() && !policy_file.exists() {
        report.skip("policy", "there is no policy.toml, and the next start writes one");
        None
    } else {
        check_policy(&policy_file, report)
    };
    Some(Local { policy, key_file, key_id: key_id.ok(), settings })
}

/// What would stop the next start. A running broker has its store to itself.
fn check_store(folder: &Path, settings: &Settings, report: &mut Report) {
    if maintenance::has_diverged(folder) {
        return report.fail("home", "its events differ from its peers'", "move data/ away, and it joins afresh");
    }
    if maintenance::has_lost_its_store(folder) {
        let detail = format_args!("a broker has served from {}, but the store in its data/ is gone", folder.display());
        return if settings.cluster.enabled {
            report.warn("home", detail, "start the broker, and it joins from the cluster's snapshot");
        } else {
            report.fail("home", detail, "put it back, or restore a backup");
        };
    }
    match Stopped::open(folder, settings).and_then(|store| store.count_damaged()) {
        Ok(damaged @ 1..) => super::health::report_damage(damaged, report),
        Err(error @ MaintenanceError::Home(HomeError::DiskFull(_))) => {
            report.fail("disk", error, "make room, and start the broker")
        }
        Ok(0) | Err(MaintenanceError::NoStore(_) | MaintenanceError::Home(HomeError::InUse(_))) => {
            report.ok("home", folder.display());
        }
        Err(error @ MaintenanceError::Home(HomeError::WrongKey(..))) => {
            report.fail("home", error, "put back your copy of the key file");
        }
        Err(error @ MaintenanceError::Home(HomeError::Write(..))) => {
            report.warn("home", error, "run this as the broker's user, to check its store");
        }
        Err(error) => report.fail("home", error, "restore a backup; the broker cannot start with this store"),
    }
}

fn check_permissions(
    folder: &Path,
    secrets: impl IntoIterator<Item = PathBuf>,
    policy: Option<&Path>,
    report: &mut Report,
) {
    let Ok(entries) = folder.read_dir() else { return };
    let is_secret = |path: &PathBuf| {
        path.ends_with("data")
            || path.ends_with("login.toml")
            || path
                .extension()
                .is_some_and(|kind| ["token", "secret", "key"].iter().any(|end| kind.to_string_lossy().ends_with(end)))
    };
    let secrets = entries.flatten().map(|entry| entry.path()).filter(is_secret).chain(secrets);
    let settings = [folder.to_owned(), folder.join("countersign.toml"), folder.join("gateway.toml")];
    let settings = settings.into_iter().chain(policy.map(Path::to_owned));

    let found = report.0.len();
    let allows = |path: &Path, bits| path.metadata().is_ok_and(|file| file.permissions().mode() & bits != 0);
    let chmod = |change, path: &Path| {
        format!("chmod {change} {}", shlex::try_quote(&path.to_string_lossy()).unwrap_or_default())
    };
    for path in secrets {
        if allows(&path, 0o007) {
            report.fail("permissions", format_args!("{} is open to every user", path.display()), chmod("go=", &path));
        } else if allows(&path, 0o070) {
            report.warn("permissions", format_args!("{} is open to its group", path.display()), chmod("go=", &path));
        }
    }
    for path in settings {
        if allows(&path, 0o002) {
            report.fail("permissions", format_args!("every user can change {}", path.display()), chmod("go-w", &path));
        } else if allows(&path, 0o020) {
            report.warn("permissions", format_args!("its group can change {}", path.display()), chmod("go-w", &path));
        }
    }
    if report.0.len() == found {
        report.ok("permissions", "nobody else can read the secrets or change the settings");
    }
}

fn check_policy(file: &Path, report: &mut Report) -> Option<String> {
    let name = file.display().to_string();
    let missing = "put the file back; the broker cannot start without it";
    let text = std::fs::read_to_string(file);
    let text =
        text.inspect_err(|error| report.fail("policy", format_args!("cannot read {name}: {error}"), missing)).ok()?;
    let invalid = "correct the file; a running broker keeps its last good policy, and a stopped one cannot start";
    let policy = Policy::parse(&name, &text).inspect_err(|error| report.fail("policy", error, invalid)).ok()?;
    report.ok("policy", format_args!("{name} is valid"));
    policy.warnings().iter().for_each(|warning| report.warn("policy", warning, format_args!("edit {name}")));
    Some(text)
}
