#!/usr/bin/env bash
# CMake and GCC's sanitizers, and a library that the user installed under ~/.local.
# Debian: cmake make gcc libc6-dev

prepare() {
    write ~/.local/include/answer.h 'int answer(void);'
    mkdir ~/.local/lib
    cc -shared -fPIC -o ~/.local/lib/libanswer.so -xc - <<<'int answer(void) { return 42; }'
    write user.c '#include <answer.h>' 'int main(void) { return answer() != 42; }'
    write address.c '#include <stdlib.h>' 'int main(int n, char **v) { return ((char *)malloc(1))[n]; }'
    write leak.c '#include <stdlib.h>' 'int main(void) { for (int i = 0; i < 9; i++) malloc(9); }'
    write undefined.c 'int main(int n, char **v) { return 2147483647 + n == 0 * n << (32 * n); }'
    write thread.c '#include <pthread.h>' 'int n; void *add(void *p) { n++; return p; }' \
        'int main(void) { pthread_t t; pthread_create(&t, 0, add, 0); n++; pthread_join(t, 0); }'
    write CMakeLists.txt <<'END'
cmake_minimum_required(VERSION 3.20)
project(app C)
enable_testing()
foreach(kind address leak thread undefined)
  add_executable(${kind} ${kind}.c)
  target_compile_options(${kind} PRIVATE -w -fsanitize=${kind})
  target_link_options(${kind} PRIVATE -fsanitize=${kind})
endforeach()
find_path(ANSWER_H answer.h REQUIRED)
find_library(ANSWER answer REQUIRED)
add_executable(user user.c)
target_include_directories(user PRIVATE ${ANSWER_H})
target_link_libraries(user ${ANSWER})
add_test(user user)
END
    quietly cmake -B build -DCMAKE_PREFIX_PATH=~/.local
    quietly cmake --build build
}

# GCC 12's sanitizers can't start under the wider address randomisation of newer kernels.
report() { { setarch -R "build/$1" 2>&1 || true; } | tee >(cat >&2) | grep -o "$2" | sort -u; }

work() {
    step rebuild
    touch address.c user.c
    cmake --build build | grep -c Building
    step ctest
    ctest --test-dir build | grep 'tests passed'
    step address sanitizer
    report address 'AddressSanitizer: heap-buffer-overflow'
    step leak sanitizer
    report leak 'LeakSanitizer: detected memory leaks'
    step thread sanitizer
    report thread 'ThreadSanitizer: data race'
    step undefined behaviour sanitizer
    report undefined 'runtime error'
}

afterwards() {
    step nothing to rebuild outside
    cmake --build build | awk '/Building/'
    ctest --test-dir build | grep 'tests passed'
}
