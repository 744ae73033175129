//! Turns a built binary into a .deb, an .rpm, a tarball and an OCI image, with the distributions' own tools.

mod image;
mod tools;
mod tree;

use std::path::{self, Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
pub use image::Image;
use tempfile::TempDir;
use tools::{command, output};

/// The image's name. No runtime looks for it in a public registry, where it would be a stranger's.
pub const IMAGE: &str = "localhost/nodegate";

/// A binary for this machine, ready to be packaged. Each method writes one file into a folder and returns its path.
pub struct Release {
    /// The binary's own, unless it is changed.
    pub version: String,
    /// Faster to build, and larger.
    pub uncompressed: bool,
    work: TempDir,
}

impl Release {
    pub fn new(binary: &Path) -> Result<Self> {
        let work = tempfile::Builder::new().prefix("nodegate-package-").tempdir()?;
        let mut release = Self { version: String::new(), uncompressed: false, work };
        output(command("strip").arg("-o").arg(release.binary()).arg(binary))?;
        let answer = output(command(release.binary()).arg("--version"))?;
        let version = answer.trim().strip_prefix("nodegate ");
        release.version = version.with_context(|| format!("{} is not nodegate", binary.display()))?.into();
        Ok(release)
    }

    /// The oldest glibc that the binary runs on, such as `2.34`.
    pub fn oldest_glibc(&self) -> Result<String> {
        let headers = output(command("objdump").arg("--private-headers").arg(self.binary()))?;
        newest_glibc_named(&headers).context("the binary isn't linked to glibc, which loading NVIDIA's library needs")
    }

    pub fn deb(&self, folder: &Path) -> Result<PathBuf> {
        let tree = self.tree("usr/share/zsh/vendor-completions")?;
        let (version, architecture) = (self.sortable_version(), image::architecture()?);
        let size = output(command("du").args(["--summarize", "--apparent-size", "-k"]).arg(tree.path()))?;
        let control = fs::read_to_string(source("packaging/deb/control"))?
            .replace("@VERSION@", &version)
            .replace("@ARCH@", architecture)
            .replace("@GLIBC@", &self.oldest_glibc()?)
            .replace("@KIB@", size.split_whitespace().next().unwrap_or("0"));
        let mut sums = command("find");
        let sums = output(sums.args(["usr", "-type", "f", "-exec", "md5sum", "{}", "+"]).current_dir(tree.path()))?;
        let mut sums: Vec<_> = sums.split_inclusive('\n').collect();
        sums.sort_unstable();
        tree.write("DEBIAN/control", control, 0o644)?;
        tree.write("DEBIAN/md5sums", sums.concat(), 0o644)?;
        for (name, mode) in [("conffiles", 0o644), ("postinst", 0o755), ("prerm", 0o755), ("postrm", 0o755)] {
            tree.copy(&source(&format!("packaging/deb/{name}")), &format!("DEBIAN/{name}"), mode)?;
        }
        let file = folder.join(format!("nodegate_{version}_{architecture}.deb"));
        let compression = if self.uncompressed { "-Znone" } else { "-Zxz" };
        output(command("dpkg-deb").args(["--root-owner-group", compression, "--build"]).arg(tree.path()).arg(&file))?;
        Ok(file)
    }

    pub fn rpm(&self, folder: &Path) -> Result<PathBuf> {
        let tree = self.tree(ZSH_FUNCTIONS)?;
        let name = format!("nodegate-{}-1.{}.rpm", self.sortable_version(), env::consts::ARCH);
        let mut build = command("rpmbuild");
        for (name, value) in [
            ("tree", tree.path().display().to_string()),
            ("package_version", self.sortable_version()),
            ("_topdir", self.work.path().join("rpm").display().to_string()),
            ("_tmppath", self.work.path().display().to_string()),
            ("_dbpath", self.work.path().join("rpmdb").display().to_string()),
            ("_rpmdir", path::absolute(folder)?.display().to_string()),
            ("_rpmfilename", name.clone()),
            ("_buildhost", "localhost".into()),
            ("_binary_payload", if self.uncompressed { "w0.ufdio" } else { "w6.xzdio" }.into()),
        ] {
            build.arg("--define").arg(format!("{name} {value}"));
        }
        output(build.arg("-bb").arg(source("packaging/rpm/nodegate.spec")))?;
        Ok(folder.join(name))
    }

    /// The packages' files, to be unpacked in `/`. The configuration is there only as an example, so that unpacking
    /// a newer one overwrites none.
    pub fn tarball(&self, folder: &Path) -> Result<PathBuf> {
        let tree = self.tree(ZSH_FUNCTIONS)?;
        let file = folder.join(format!("nodegate-{}-linux-{}.tar", self.version, image::architecture()?));
        tools::tar(tree.path(), &["usr"], &file)?;
        if self.uncompressed { Ok(file) } else { tools::gzip(&file) }
    }

    pub fn image(&self, folder: &Path) -> Result<PathBuf> {
        let root = tempfile::tempdir_in(self.work.path())?;
        output(command("sh").arg(source("packaging/image/rootfs.sh")).arg(self.binary()).arg(root.path()))?;
        let image = Image {
            name: IMAGE,
            tag: &self.version.replace('+', "_"),
            root: root.path(),
            entrypoint: &["/usr/bin/nodegate"],
            arguments: &["run"],
            uncompressed: self.uncompressed,
        };
        let file = folder.join(format!("nodegate-{}-{}.oci.tar", self.version, image::architecture()?));
        image.write(&file)?;
        Ok(file)
    }

    fn binary(&self) -> PathBuf {
        self.work.path().join("nodegate")
    }

    fn tree(&self, zsh_folder: &str) -> Result<tree::Tree> {
        tree::Tree::of(&self.binary(), zsh_folder, self.work.path())
    }

    /// To dpkg and rpm, `1.0.0~rc.1` is older than `1.0.0`.
    fn sortable_version(&self) -> String {
        self.version.replace('-', "~")
    }
}

const ZSH_FUNCTIONS: &str = "usr/share/zsh/site-functions";

/// A file of the repository.
pub fn source(path: &str) -> PathBuf {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2);
    root.expect("this crate is in xtask/package").join(path)
}

fn newest_glibc_named(headers: &str) -> Option<String> {
    let versions = headers.split_whitespace().filter_map(|word| word.strip_prefix("GLIBC_"));
    let numbered = versions.filter_map(|version| {
        let numbers: Result<Vec<u32>, _> = version.split('.').map(str::parse).collect();
        Some((numbers.ok()?, version))
    });
    numbered.max().map(|(_, version)| version.into())
}

#[cfg(test)]
mod tests {
    #[test]
    fn glibc_versions_compare_as_numbers() {
        let headers = "0x0d 0x00 05 GLIBC_2.9\n 0x06 0x00 04 GLIBC_2.34\n GLIBC_2.3.4 GLIBC_PRIVATE GCC_4.2.0";
        assert_eq!(super::newest_glibc_named(headers).as_deref(), Some("2.34"));
        assert_eq!(super::newest_glibc_named("GCC_3.0"), None);
    }
}
