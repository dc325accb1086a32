#!/usr/bin/env bash
# The system's Ruby, with gems from `gem install --user-install`, and Bundler.
# Debian: ruby ruby-bundler

# Builds NAME-1.0.gem, which has a library and a program.
new_gem() {
    write "gems/$1/lib/$1.rb" "puts '$1 is loaded'"
    write "gems/$1/bin/$1" "require '$1'"
    write "gems/$1/$1.gemspec" "Gem::Specification.new('$1', '1.0') { |gem|" \
        "gem.summary = gem.author = 'test'; gem.files = ['lib/$1.rb']; gem.executables = ['$1'] }"
    quietly gem build -C "gems/$1" "$1.gemspec" --output "$PWD/$1-1.0.gem"
}

prepare() {
    profile <<<"export PATH=$(ruby -e 'print Gem.user_dir')/bin:\$PATH"
    for name in used spare fresh; do new_gem $name; done
    quietly gem install --local --user-install used-1.0.gem spare-1.0.gem
    write Gemfile "source 'https://gems.example'" "gem 'used'"
    quietly bundle install --local
}

work() {
    step installed tool
    used
    step bundle exec
    bundle exec ruby -e 'require "used"'
    step add an installed gem
    echo "gem 'spare'" >>Gemfile
    quietly bundle install --local
    bundle exec spare
    step install a gem
    quietly gem install --local --user-install fresh-1.0.gem
    fresh
}

afterwards() {
    step bundle outside
    cat Gemfile.lock
    bundle exec spare
}
