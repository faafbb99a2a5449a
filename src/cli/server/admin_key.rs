//! The first project's admin key: given in a variable, or made once and kept in the data folder.

use std::io::ErrorKind;
use std::path::Path;

use wal::Disk;

use super::{Failure, about};
use crate::domain::access::new_secret;
use crate::engine::Engine;

pub const VARIABLES: [&str; 2] = ["CHECKREIN_ADMIN_KEY", "REBUNO_BEARER_TOKEN"];
const FILE: &str = "admin.key";

/// From the flag, or else from a variable.
pub fn given(flag: Option<String>) -> Result<Option<String>, Failure> {
    let variable = |name| Some(checked(&std::env::var_os(name)?.to_string_lossy(), name));
    let flag = flag.map(|key| checked(&key, "--bearer-token"));
    flag.or_else(|| VARIABLES.into_iter().find_map(variable)).transpose()
}

pub fn from_folder(data_dir: &Path) -> Result<Option<String>, Failure> {
    let path = data_dir.join(FILE);
    match std::fs::read_to_string(&path) {
        Ok(key) => checked(&key, &path.display().to_string()).map(Some),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(about(&path)(error)),
    }
}

/// A key that no header can carry would lock its owner out.
pub fn checked(key: &str, source: &str) -> Result<String, Failure> {
    let key = key.trim_start_matches('\u{feff}').trim();
    match !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_graphic()) {
        true => Ok(key.into()),
        false => Err(format!("{source} must be ASCII letters, digits and punctuation").into()),
    }
}

/// A node's variable or file may be older than the cluster's key, and must not undo a rotation.
/// So only a variable counts, and only if its key is new to the cluster.
pub async fn is_settled_by_cluster(engine: &Engine, given: Option<&str>) -> Result<bool, Failure> {
    Ok(match given {
        Some(given) => engine.knows_key(given).await?,
        None => engine.has_admin_key().await?,
    })
}

/// Makes sure that the first project has its admin key. Gives a line to show if it is new.
pub async fn establish(
    engine: &Engine,
    disk: &dyn Disk,
    data_dir: &Path,
    given: Option<String>,
) -> Result<Option<String>, Failure> {
    let kept = from_folder(data_dir)?;
    if let Some(given) = given {
        engine.configure_admin_key(&given).await?;
        // Left there, the older key would come back at the first start without the variable.
        if kept.is_some_and(|kept| kept != given) {
            disk.remove(FILE)?;
            disk.sync_folder()?;
        }
    } else if let Some(kept) = kept {
        engine.configure_admin_key(&kept).await?;
    } else if !engine.has_admin_key().await? {
        // The file comes first: a key that is only in the log is known to no one.
        let made = new_secret().0.0;
        disk.replace(FILE, format!("{made}\n").as_bytes())?;
        engine.configure_admin_key(&made).await?;
        return Ok(Some(format!("admin key: {made} (kept in {})", data_dir.join(FILE).display())));
    }
    Ok(None)
}
