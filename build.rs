//! Records where the native libraries are, so that the binary needs no environment.

fn main() {
    let openslide = pkg_config::Config::new()
        .atleast_version("4.0.1")
        .cargo_metadata(false)
        .env_metadata(true)
        .probe("openslide");
    let Ok(openslide) = openslide else {
        return println!(
            "cargo::error=pkg-config finds no OpenSlide 4.0.1 or later. Run scripts/setup in a \
             checkout; to build elsewhere, set PKG_CONFIG_PATH to that checkout's .native/pkgconfig"
        );
    };
    let folder = openslide.link_paths.first().cloned().unwrap_or_default();
    println!("cargo::rustc-link-arg=-Wl,-rpath,$ORIGIN/../lib");
    if folder.is_absolute() {
        println!("cargo::rustc-link-arg=-Wl,-rpath,{}", folder.display());
    }
    println!("cargo::rustc-env=LAMELLA_NATIVE_DIR={}", folder.display());
    println!("cargo::rerun-if-changed=build.rs");
}
