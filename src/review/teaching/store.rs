//! A server's classifiers: the saved ones, and the drafts that preview a fit.

use std::{
    collections::BTreeMap,
    fs::{self, DirBuilder},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Mutex,
};

use serde::Serialize;
use sha2::{Digest, Sha256};
use utoipa::ToSchema;

use crate::{
    error::{Error, ErrorKind, Result},
    model::{Catalog, Class, Classifier, DetectorIdentity, Validation},
    util::{files::remove_if_exists, lock, write_atomically, write_durably},
};

/// No saved classifier's name has a colon.
const DRAFT_PREFIX: &str = "draft:";
const DRAFT_DIRECTORY: &str = "drafts";
/// Each click of each user makes one, of about 2 kB.
const MAX_DRAFT_COUNT: usize = 500;
const MAX_NAME_CHARS: usize = 50;

#[derive(Serialize, ToSchema)]
pub struct ClassifierDescription {
    /// The value for the option and the query parameter `classifier`.
    name: String,
    /// Why the file cannot be used. The other fields are then absent.
    error: Option<String>,
    #[serde(flatten)]
    details: Option<ClassifierDetails>,
}

#[derive(Serialize, ToSchema)]
struct ClassifierDetails {
    detector: DetectorIdentity,
    classes: Vec<Class>,
    validation: Validation,
    /// The example counts of the classes that have too few to be fitted.
    omitted_classes: BTreeMap<String, usize>,
}

impl ClassifierDescription {
    fn new(name: String, classifier: Classifier) -> Self {
        let Classifier { detector, classes, validation, examples, .. } = classifier;
        let mut omitted_classes = BTreeMap::new();
        for example in examples {
            if classes.iter().all(|class| class.name != example.class) {
                *omitted_classes.entry(example.class).or_default() += 1;
            }
        }
        let details = ClassifierDetails { detector, classes, validation, omitted_classes };
        Self { name, error: None, details: Some(details) }
    }
}

pub struct ClassifierStore {
    catalog: Catalog,
    directory: PathBuf,
    /// Held from the check that a name is free until its file is written.
    write_lock: Mutex<()>,
}

impl ClassifierStore {
    pub fn new(catalog: Catalog, data_directory: &Path) -> Self {
        let directory = data_directory.join(Catalog::CLASSIFIER_DIRECTORY);
        Self { catalog, directory, write_lock: Mutex::new(()) }
    }

    pub fn list_classifiers(&self) -> Vec<ClassifierDescription> {
        let describe = |name: String| match self.catalog.load_classifier(&name) {
            Ok(classifier) => ClassifierDescription::new(name, classifier),
            Err(error) => {
                ClassifierDescription { name, error: Some(error.to_string()), details: None }
            }
        };
        self.catalog.list_classifier_names().into_iter().map(describe).collect()
    }

    pub fn read_file(&self, name: &str) -> Result<Vec<u8>> {
        Ok(fs::read(self.find_file(name)?)?)
    }

    pub fn load_saved_classifier(&self, name: &str) -> Result<Classifier> {
        Ok(self.catalog.load_classifier(name)?)
    }

    /// `name` is that of a saved classifier or of a draft.
    pub fn load_classifier(&self, name: &str) -> Result<Classifier> {
        let Some(digest) = name.strip_prefix(DRAFT_PREFIX) else {
            return self.load_saved_classifier(name);
        };
        let path = self.directory.join(DRAFT_DIRECTORY).join(digest);
        if !digest.bytes().all(|byte| byte.is_ascii_hexdigit()) || !path.is_file() {
            return Err(Error::invalid(format!("`classifier` {name:?} has expired; fit it again")));
        }
        Ok(Classifier::read(name, &path)?)
    }

    /// Equal fits get equal names.
    pub fn save_draft(&self, classifier: Classifier) -> Result<ClassifierDescription> {
        let json = serde_json::to_vec(&Classifier { examples: Vec::new(), ..classifier.clone() })?;
        let digest = hex::encode(&Sha256::digest(&json)[..12]);
        let (directory, _guard) = (self.directory.join(DRAFT_DIRECTORY), lock(&self.write_lock));
        create_private_directory(&directory)?;
        write_atomically(&directory.join(&digest), |writer| writer.write_all(&json))?;
        let mut drafts: Vec<_> = fs::read_dir(&directory)?
            .flatten()
            .filter_map(|entry| Some((entry.metadata().ok()?.modified().ok()?, entry.path())))
            .collect();
        drafts.sort();
        let mut oldest_drafts = drafts.iter().rev().skip(MAX_DRAFT_COUNT);
        oldest_drafts.try_for_each(|(_, path)| remove_if_exists(path))?;
        Ok(ClassifierDescription::new(format!("{DRAFT_PREFIX}{digest}"), classifier))
    }

    /// Only a fit that has the existing classifier as its `base`, and so its examples, replaces it.
    pub fn save_classifier(
        &self,
        name: String,
        base: Option<&str>,
        mut classifier: Classifier,
    ) -> Result<ClassifierDescription> {
        validate_name(&name)?;
        // With the hashes of both precisions, it also works on the other kind of device.
        let hashes = self.catalog.list_file_hashes(&classifier.detector.name).unwrap_or_default();
        if !hashes.is_disjoint(&classifier.detector.sha256) {
            classifier.detector.sha256.extend(hashes);
        }
        let _guard = lock(&self.write_lock);
        if base != Some(&name) && self.find_file(&name).is_ok() {
            return Err(Error::new(
                ErrorKind::Conflict,
                format!(
                    "a classifier named {name:?} exists; choose another `name`, or give it as `base` to add to it"
                ),
            ));
        }
        create_private_directory(&self.directory)?;
        let path = self.directory.join(format!("{name}{}", Classifier::FILE_SUFFIX));
        write_durably(&path, &serde_json::to_vec(&classifier)?)?;
        Ok(ClassifierDescription::new(name, classifier))
    }

    pub fn delete_classifier(&self, name: &str) -> Result<()> {
        let path = self.find_file(name)?;
        if path.parent() != self.catalog.classifier_directory.as_deref() {
            return Err(Error::new(
                ErrorKind::Conflict,
                format!("classifier {name:?} is in the --models directory; remove its file there"),
            ));
        }
        Ok(remove_if_exists(&path)?)
    }

    fn find_file(&self, name: &str) -> Result<PathBuf> {
        let path = self.catalog.find_classifier_file(name);
        path.map_err(|error| Error::new(ErrorKind::NotFound, error))
    }
}

fn create_private_directory(path: &Path) -> std::io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// The name is also a file's name, and a value in a sample sheet.
fn validate_name(name: &str) -> Result<()> {
    let is_valid = name.starts_with(char::is_alphanumeric)
        && !name.ends_with(' ')
        && name.chars().count() <= MAX_NAME_CHARS
        && name.chars().all(|character| character.is_alphanumeric() || " +-._".contains(character));
    is_valid.ok_or_else(|| {
        Error::invalid(format!(
            "`name` must start with a letter or a digit, and have at most {MAX_NAME_CHARS} of those, inner spaces and + - . _, not {name:?}"
        ))
    })
}
