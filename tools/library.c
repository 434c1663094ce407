#define CPOOL_IMPLEMENTATION
#include "cpool.h"
#include "cpool_mariadb.h"
#include "cpool_postgres.h"
#include "cpool_redis.h"
#include "cpool_sqlite.h"
