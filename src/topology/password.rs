//! Password hashes: argon2 for new passwords, and RabbitMQ's salted digests for imported ones.

use std::fmt;
use std::sync::{Arc, LazyLock, OnceLock};

use argon2::Argon2;
use argon2::password_hash::phc::PasswordHash;
use argon2::password_hash::{PasswordHasher, PasswordVerifier};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256, Sha512};
use subtle::ConstantTimeEq;

#[derive(Clone, Serialize, Deserialize)]
pub struct Password {
    pub algorithm: Algorithm,
    /// As it stands in a definitions file. Empty for a user who cannot log in with a password.
    pub hash: Arc<str>,
    /// A quick keyed digest of the password that last passed, so that a storm of reconnects hashes it only once.
    #[serde(skip)]
    proven: Arc<OnceLock<[u8; 32]>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Algorithm {
    #[serde(rename = "leveret_password_hashing_argon2")]
    Argon2,
    #[serde(rename = "rabbit_password_hashing_sha256")]
    Sha256,
    #[serde(rename = "rabbit_password_hashing_sha512")]
    Sha512,
    #[serde(rename = "rabbit_password_hashing_md5")]
    Md5,
}

/// RabbitMQ's hashes are this much salt, then the digest of the salt and the password.
const SALT_LEN: usize = 4;

impl Password {
    /// Hashes a new password, which takes tens of milliseconds.
    pub fn new(password: &str) -> Self {
        let hash = Argon2::default().hash_password(password.as_bytes()).expect("the default parameters are valid");
        Self::proven(Algorithm::Argon2, &hash.to_string(), password)
    }

    /// For a password that is no secret, on which a slow hash would be wasted.
    pub fn public(password: &str) -> Self {
        let salt = [0; SALT_LEN];
        let hash = STANDARD.encode([&salt[..], &salted::<Sha256>(&salt, password.as_bytes())].concat());
        Self::proven(Algorithm::Sha256, &hash, password)
    }

    pub fn none() -> Self {
        Self { algorithm: Algorithm::Sha256, hash: "".into(), proven: Arc::default() }
    }

    /// Takes a hash from a definitions file. The error says what was expected.
    pub fn import(algorithm: Algorithm, hash: &str) -> Result<Self, &'static str> {
        let password = Self { algorithm, hash: hash.into(), proven: Arc::default() };
        match algorithm {
            _ if hash.is_empty() => Ok(password),
            // The costs are the hash's own, so an imported one must not ask for the machine.
            Algorithm::Argon2 => (PasswordHash::new(hash).ok().and_then(|hash| argon2::Params::try_from(&hash).ok()))
                .filter(|costs| costs.m_cost() <= 256 << 10 && costs.t_cost() <= 16)
                .map(|_| password)
                .ok_or("an argon2 hash in PHC form, of at most 256 MiB and 16 passes"),
            _ => STANDARD.decode(hash).map(|_| password).map_err(|_| "a salted hash in Base64"),
        }
    }

    fn proven(algorithm: Algorithm, hash: &str, password: &str) -> Self {
        Self { algorithm, hash: hash.into(), proven: Arc::new(fingerprint(password.as_bytes()).into()) }
    }

    /// Quick, and true only for a password that has passed [`Password::verify`].
    pub fn recognises(&self, password: &[u8]) -> bool {
        let offered = fingerprint(password);
        self.proven.get().is_some_and(|proven| proven.ct_eq(&offered).into())
    }

    /// Slow: never call it on a shard.
    pub fn verify(&self, password: &[u8]) -> bool {
        let rabbit = |digest: fn(&[u8], &[u8]) -> Vec<u8>| {
            let decoded = STANDARD.decode(&*self.hash).unwrap_or_default();
            decoded.split_at_checked(SALT_LEN).is_some_and(|(salt, hash)| digest(salt, password).ct_eq(hash).into())
        };
        let valid = match self.algorithm {
            _ if password.is_empty() => false,
            Algorithm::Argon2 => PasswordHash::new(&self.hash)
                .is_ok_and(|hash| Argon2::default().verify_password(password, &hash).is_ok()),
            Algorithm::Sha256 => rabbit(salted::<Sha256>),
            Algorithm::Sha512 => rabbit(salted::<Sha512>),
            Algorithm::Md5 => rabbit(salted::<md5::Md5>),
        };
        if valid {
            self.proven.get_or_init(|| fingerprint(password));
        }
        valid
    }
}

fn salted<D: Digest>(salt: &[u8], password: &[u8]) -> Vec<u8> {
    D::new().chain_update(salt).chain_update(password).finalize().to_vec()
}

fn fingerprint(password: &[u8]) -> [u8; 32] {
    static KEY: LazyLock<[u8; 32]> = LazyLock::new(rand::random);
    Sha256::new().chain_update(*KEY).chain_update(password).finalize().into()
}

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Password({:?})", self.algorithm)
    }
}
