// Sends the slide that is open in QuPath to Lamella, and imports the result.
// Selected annotations, if there are any, become the region, and only that area is imported.
// The slide must be under one of the server's roots, at the same path.
//
// Written for QuPath 0.6 and later. docs/formats.md says how far it has been run.

import com.google.gson.JsonObject
import com.google.gson.JsonParser
import qupath.lib.io.GsonTools
import qupath.lib.io.PathIO

def server = 'http://127.0.0.1:8080'
def token = System.getenv('LAMELLA_TOKEN')
def scene = null // The index of the scene, for a file that has several.
def heapBytesPerCell = 5000L

def sendRequest = { String route, String body = null ->
    def connection = URI.create(server + route).toURL().openConnection()
    if (token) connection.setRequestProperty('Authorization', 'Bearer ' + token)
    if (body) {
        connection.doOutput = true
        connection.outputStream.withWriter('UTF-8') { it << body }
    }
    if (connection.responseCode >= 400) throw new IOException(connection.errorStream.getText('UTF-8'))
    connection.inputStream
}

def request = new JsonObject()
request.addProperty('slide', new File(getCurrentServer().getURIs().first()).path)
def selected = getSelectedObjects().findAll { it.isAnnotation() }
// toJsonTree fails on QuPath's objects, so they go through text.
if (selected) request.add('region', JsonParser.parseString(GsonTools.getInstance().toJson(selected)))
if (scene != null) request.addProperty('scene', scene)

def job = JsonParser.parseString(sendRequest('/v1/jobs?wait=86400', request.toString()).getText('UTF-8')).asJsonObject
if (job.get('status').asString != 'done') throw new IOException(job.get('error').toString())

def cells = job.getAsJsonObject('summary').getAsJsonObject('cells')
if (cells.get('count').asLong * heapBytesPerCell > Runtime.runtime.maxMemory()) {
    throw new IllegalStateException("${cells.get('count')} cells exceed QuPath's memory limit; select an annotation, and run this again")
}

for (layer in ['tissue', 'artefacts', 'cells']) {
    sendRequest('/v1/jobs/' + job.get('id').asString + '/' + layer + '.geojson').withStream {
        addObjects(PathIO.readObjectsFromGeoJSON(it))
    }
}
println cells
