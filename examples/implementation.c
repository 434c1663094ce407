/* The one file of a program that compiles cpool and its adapters. The examples share it. */
#define CPOOL_IMPLEMENTATION
#include "cpool.h"
#include "cpool_postgres.h"
#include "cpool_sqlite.h"
