/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/*
 * Everything that the programs and the collector share. The Rust types are generated from these.
 * Thread ids are the kernel's global ones, and times are on the monotonic clock.
 */
#pragma once

#include "kernel.h"

/* The collector copies these structs as bytes, so none may have padding. */
#pragma clang diagnostic push
#pragma clang diagnostic error "-Wpadded"

#include "notices.h"
#include "records.h"
#include "settings.h"
#include "tables.h"

#pragma clang diagnostic pop
