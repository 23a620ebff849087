# shellcheck shell=bash
# The manual as a site. A broken link or anchor fails it, and so does a page that the menu lacks.
packages=(mkdocs==1.6.1 mkdocs-material==9.8.3 mkdocstrings==1.0.8 mkdocstrings-python==2.0.12
    griffelib==2.5.0 markdown==3.11.5 pymdown-extensions==14.1 ruff==0.8.6) # ruff lays out signatures
tools=build/site-env
if [[ ! -f $tools/packages || $(<$tools/packages) != "${packages[*]}" ]]; then
    install_packages python3-venv
    echo "Installing with pip, in $tools: ${packages[*]}"
    python3 -m venv $tools
    quietly $tools/bin/pip install --no-compile "${packages[@]}"
    echo "${packages[*]}" >$tools/packages
fi
PATH=$PWD/$tools/bin:$PATH quietly mkdocs build

if grep -rE --include='*.html' '<(script|link|img)[^>]* (src|href)="(https?:)?//' build/site; then
    echo "The site must load nothing from other hosts" >&2
    exit 1
fi
echo "To read it at http://127.0.0.1:8000: python3 -m http.server -b 127.0.0.1 -d build/site"
