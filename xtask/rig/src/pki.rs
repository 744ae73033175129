use anyhow::{Result, ensure};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PKCS_ECDSA_P256_SHA256,
};

/// A certificate and its private key, both as PEM.
#[derive(Clone, Debug)]
pub struct Credentials {
    pub certificate: String,
    pub key: String,
}

/// A certificate authority.
#[derive(Clone, Debug)]
pub struct Authority(pub Credentials);

impl Authority {
    pub fn generate() -> Result<Self> {
        let key = new_key()?;
        let certificate = authority_params().self_signed(&key)?.pem();
        Ok(Self(Credentials { certificate, key: key.serialize_pem() }))
    }

    /// A serving certificate for these host names and addresses.
    pub fn server(&self, names: &[String]) -> Result<Credentials> {
        let mut params = CertificateParams::new(names)?;
        params.distinguished_name = named("kube-apiserver");
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        self.sign(&params)
    }

    /// A client certificate, for a user in at most two groups.
    pub fn client(&self, user: &str, groups: &[String]) -> Result<Credentials> {
        // rcgen keeps one value for each `DnType`, and there are two ways to name the organisation.
        let organisation = [DnType::OrganizationName, DnType::CustomDnType(vec![2, 5, 4, 10])];
        ensure!(groups.len() <= organisation.len(), "a certificate from the rig holds two groups at most");
        let mut params = CertificateParams::default();
        params.distinguished_name = named(user);
        for (attribute, group) in organisation.into_iter().zip(groups) {
            params.distinguished_name.push(attribute, group.as_str());
        }
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        self.sign(&params)
    }

    fn sign(&self, params: &CertificateParams) -> Result<Credentials> {
        let issuer = Issuer::new(authority_params(), KeyPair::from_pem(&self.0.key)?);
        let key = new_key()?;
        Ok(Credentials { certificate: params.signed_by(&key, &issuer)?.pem(), key: key.serialize_pem() })
    }
}

/// P-256, as kubelets' keys are. rcgen's default of P-384 costs an API server many times as much for each request.
pub(crate) fn new_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?)
}

fn authority_params() -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = named("nodegate-rig");
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::DigitalSignature];
    params
}

fn named(common_name: &str) -> DistinguishedName {
    let mut name = DistinguishedName::new();
    name.push(DnType::CommonName, common_name);
    name
}
